"""Runs pages of the manual, one after another, so that their frameworks are imported only once.

    python page_runs.py FOLDER PAGE...

Each page runs in FOLDER/NAME, where it leaves `output.txt`, or `error.txt` if it fails. A recipe
first gets small files of the kind that it describes, from the function of its name below. That
function yields new values for some of the recipe's variables, which make the run short, and the
recipe runs once for each that it yields. A warning from rowmap fails a recipe.
"""

import contextlib
import json
import os
import re
import sys
import traceback
import warnings
from collections import OrderedDict
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from PIL import Image

import rowmap

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def write(path, lines):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(lines))


def save(path, pixels):
    Path(path).parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)


def scenes(count):
    """Dark noise with a red and a green rectangle: the pixels, their ids, and each class's box."""
    random = np.random.default_rng(0)
    for number in range(count):
        pixels = random.integers(0, 60, (32 + number % 5, 40, 3), np.uint8)
        ids, boxes = np.zeros(pixels.shape[:2], np.uint8), []
        for channel in range(2):
            left, top = 20 * channel + int(random.integers(6)), int(random.integers(16))
            pixels[top : top + 14, left : left + 12, channel] = 230
            ids[top : top + 14, left : left + 12] = 1 + channel
            boxes.append([left, top, 12, 14])
        yield number, pixels, ids, boxes


def tiny_model(kind, **options):
    """Saves a model of one small layer as `tiny`, with a real tokenizer that is cut to 400 ids."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    text = "system user assistant Is it small? It is. good bad film def return the cat sat"
    tokenizer = tokenizer.train_new_from_iterator([text], 400, show_progress=False)
    tokenizer.model_max_length = 64
    tokenizer.save_pretrained("tiny")
    sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    config = getattr(transformers, f"{kind}Config")(vocab_size=len(tokenizer), **sizes, **options)
    transformers.AutoModel.from_config(config).save_pretrained("tiny")
    return "tiny"


def image_classification():
    from torch import nn

    random = np.random.default_rng(0)
    for number in range(146):
        pixels = random.integers(0, 100, (20 + number % 7, 24, 3), np.uint8)
        pixels[..., number % 2] += 150
        color = ["red", "green"][number % 2]
        save(f"train/i{number}.jpg" if number >= 2 else f"test/{color}.jpg", pixels)
    for names in ("9", "10"), ("red", "green, dark"):
        rows = (f'i{it},"{names[it % 2]}"' for it in random.permutation(range(2, 146)))
        write("labels.csv", ["id,breed", *rows])
        layers = OrderedDict(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(3, 9))
        yield dict(SIZE=8, EPOCHS=3, RATE=0.1, model=nn.Sequential(layers))
        predictions = Path("predictions.csv").read_text().replace('"', "")
        assert predictions == "id,breed\ngreen,{1}\nred,{0}\n".format(*names), predictions


def segmentation():
    for number, pixels, ids, _ in scenes(40):
        save(f"images/{number}.png", pixels)
        save(f"masks/{number}.png", ids)
    yield dict(CLASSES=3, SIZE=32, EPOCHS=6)


def detection():
    import torch
    from torch import nn
    from torchvision.models.detection import ssd
    from torchvision.ops import box_convert, box_iou

    coco = dict(images=[], annotations=[], categories=[dict(id=n, name=f"c{n}") for n in (3, 7)])

    def add(number, pixels, objects):
        save(f"train2017/{number}.png", pixels)
        coco["images"].append(dict(id=number, file_name=f"{number}.png"))
        for category, box, crowd in objects:
            note = dict(image_id=number, category_id=category, bbox=box, iscrowd=crowd)
            coco["annotations"].append(note)
        write("instances_train2017.json", [json.dumps(coco)])

    # One step of the recipe's own detector, on an image with no objects and one with two.
    all_scenes = list(scenes(32))
    add(0, np.zeros((32, 40, 3), np.uint8), [])
    _, pixels, _, (red, green) = all_scenes[1]
    add(1, pixels, [(3, red, 0), (7, green, 0)])
    yield dict(SIZE=32, BATCH_SIZE=2, EPOCHS=1, BACKBONE=None)

    # A small one must then find the objects, and never be shown a crowd.
    for number, pixels, _, (red, green) in all_scenes[2:]:
        add(number, pixels, [(7, [0, 0, 40, 32], 1), (3, red, 0), (7, green, 0)])
    warnings.filterwarnings("ignore", "30 annotations outline a crowd")
    layers = [(nn.Conv2d(it, 16, 5, 2, 2), nn.BatchNorm2d(16), nn.ReLU()) for it in (3, 16)]
    backbone = nn.Sequential(*layers[0], *layers[1], nn.Conv2d(16, 16, 3, 1, 1), nn.ReLU())
    backbone.out_channels = [16]
    model = ssd.SSD(backbone, ssd.DefaultBoxGenerator([[]], scales=[0.35, 0.6]), (32, 32), 3)

    def check_targets(_, inputs):
        for image, target in zip(*inputs, strict=True):
            for box, label in zip(target["boxes"].round().int(), target["labels"], strict=True):
                assert image[label - 1, box[1] : box[3], box[0] : box[2]].mean() > 0.5, target

    with model.register_forward_pre_hook(check_targets):
        yield dict(SIZE=32, BATCH_SIZE=8, EPOCHS=15, RATE=0.01, model=model)
    image = torch.from_numpy(pixels).permute(2, 0, 1) / 255
    (found,) = model.eval()([image])
    for label, box in enumerate([red, green], 1):
        best = found["boxes"][found["labels"] == label][:1]
        print(f"iou={box_iou(best, box_convert(torch.tensor([box]), 'xywh', 'xyxy')).item():.2f}")


def chat_fine_tuning():
    def chat(number):
        # One chat opens with the assistant, and one is too long to reach its answer.
        first, question = "system" if number else "assistant", f"Is {number} small?"
        question *= 20 if number == 29 else 1
        turns = (first, "Agree."), ("user", question), ("assistant", "It is.")
        return json.dumps({"messages": [dict(role=role, content=text) for role, text in turns]})

    write("chats.jsonl", (chat(number % 30) for number in range(40)))
    yield dict(MODEL=tiny_model("Llama", tie_word_embeddings=True), LENGTH=96, RATE=0.03)


def pretraining():
    for name, text in ("web", "the cat sat "), ("code", "def return "):
        write(f"{name}/0.jsonl", (json.dumps({"text": text * (1 + n % 9)}) for n in range(100)))
    # The second run resumes from the last checkpoint of the first.
    yield from [dict(MODEL=tiny_model("Llama"), LENGTH=16, STEPS=25, SAVE_EVERY=11, RATE=0.03)] * 2


def click_log():
    random, lines = np.random.default_rng(0), []
    for ad, site, views in random.integers([0, 0, -2], [20, 2000, 50], (2000, 3)):
        click = random.random() < (0.9 if ad % 2 else 0.1)
        counts = [views or "", 2**24 + 1, *[1] * 11]
        lines.append(
            "\t".join(map(str, [int(click), *counts, f"{ad:08x}", *[f"{site % 9:08x}"] * 25]))
        )
    write("train.txt", lines)
    yield dict(BATCH_SIZE=64, EPOCHS=4)


def time_series():
    random, lines = np.random.default_rng(0), ["date,store,sold,visits"]
    for day in random.permutation(301):
        for store in range(4):
            week = np.sin(2 * np.pi * day / 7 + store)
            means = [50 + 9 * store + 10 * week, 300 + day - 80 * week]
            sold, visits = random.normal(means, [1, 9])
            when = date(2023, 1, 1) + timedelta(int(day))
            lines.append(f"{when:%d/%m/%Y},s{store},{sold:.1f},{visits:.0f}")
    write("sales.csv", lines)
    yield dict(FORMAT="%d/%m/%Y")


def lightning():
    sizes = np.random.default_rng(0).normal(size=(200, 2)) + np.arange(200)[:, None] % 2 * 6
    rows = (f"{length},{width},{'38'[n % 2]}" for n, (length, width) in enumerate(sizes))
    write("flowers.csv", ["length,width,species", *rows])
    yield dict(EPOCHS=3)


def hugging_face_trainer():
    rows = (f"{['good', 'bad'][n % 2]}{' film' * (n % 3)},{'51'[n % 2]}" for n in range(80))
    write("reviews.csv", ["text,sentiment", *rows])
    yield dict(MODEL=tiny_model("Bert"), EPOCHS=4, RATE=0.02)


def jax():
    for split, rows in ("train", 500), ("test", 50):
        labels = np.arange(rows) % 10
        pixels = np.random.default_rng(rows).integers(0, 50, (rows, 28, 28), np.uint8)
        pixels[np.arange(rows), labels] = 255
        rowmap.ingest({"data": pixels, "label": labels}, f"fashion/{split}")
    yield {}


def bucket():
    """The test has made the cache, and gives its URL."""
    from torch import nn

    def values():
        model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
        return dict(SIZE=8, EPOCHS=2, RATE=0.1, model=model)

    yield values()
    # The order that a large set gets.
    warnings.filterwarnings("ignore", "with 200 rows .* a sticky order changes little")
    yield values() | dict(shuffle="sticky")


def run_code(code, file_name, values):
    """Runs it with `values` in place of the lines that set those names."""
    for name in values:
        code, count = re.subn(rf"^{name} = .*", "", code, flags=re.MULTILINE)
        assert count == 1, name
    exec(compile(code, file_name, "exec"), {"__name__": "__main__", **values})


def run(page, **values):
    import torch

    torch.manual_seed(0)
    code = "\n".join(blocks(page))
    if page.parent.name != "recipes":
        return run_code(code, page.name, values)
    with warnings.catch_warnings():
        warnings.simplefilter("error", rowmap.RowmapWarning)
        for more in globals()[page.stem.replace("-", "_")]():
            run_code(code, page.name, values | more)


if __name__ == "__main__":
    root, *pages = (Path(it).resolve() for it in sys.argv[1:])
    for page in pages:
        (root / page.stem).mkdir()
        os.chdir(root / page.stem)
        try:
            with open("output.txt", "w") as output, contextlib.redirect_stdout(output):
                run(page)
        except Exception:
            Path("error.txt").write_text(traceback.format_exc())
