"""Runs pages of the manual, one after another, so that their frameworks are imported only once.

    python page_runs.py FOLDER PAGE...

Each page runs in FOLDER/NAME, where it leaves `output.txt`, or `error.txt` if it fails. A recipe
first gets small files of the kind that it describes, from the function of its name below. That
function returns new values for some of the recipe's variables, which make the run short.
"""

import contextlib
import json
import os
import re
import sys
import traceback
from collections import OrderedDict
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

    random, lines = np.random.default_rng(0), []
    for number in range(146):
        pixels = random.integers(0, 100, (20 + number % 7, 24, 3), np.uint8)
        pixels[..., number % 2] += 150
        color = ["red", "green"][number % 2]
        save(f"train/{number}.jpg" if number >= 2 else f"test/{color}.jpg", pixels)
        lines.append(f"{number},{color}")
    write("labels.csv", ["id,breed", *random.permutation(lines[2:])])
    layers = OrderedDict(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(3, 9))
    return dict(SIZE=8, EPOCHS=3, RATE=0.1, model=nn.Sequential(layers))


def segmentation():
    for number, pixels, ids, _ in scenes(40):
        save(f"images/{number}.png", pixels)
        save(f"masks/{number}.png", ids)
    return dict(CLASSES=3, SIZE=32, EPOCHS=6)


def detection():
    coco = dict(images=[], annotations=[], categories=[dict(id=n, name=f"c{n}") for n in (3, 7)])
    for number, pixels, _, boxes in scenes(2):
        save(f"train2017/{number}.png", pixels)
        coco["images"].append(dict(id=number, file_name=f"{number}.png"))
        # The first image has no objects.
        for category, box in zip((3, 7), boxes * number, strict=False):
            coco["annotations"].append(dict(image_id=number, category_id=category, bbox=box))
    write("instances_train2017.json", [json.dumps(coco)])
    return dict(BATCH_SIZE=2, EPOCHS=1, BACKBONE=None)


def chat_fine_tuning():
    def chat(number):
        turns = ("system", "Agree."), ("user", f"Is {number} small?"), ("assistant", "It is.")
        return json.dumps({"messages": [dict(role=role, content=text) for role, text in turns]})

    write("chats.jsonl", (chat(number % 30) for number in range(40)))
    return dict(MODEL=tiny_model("Llama", tie_word_embeddings=True), LENGTH=96, RATE=0.03)


def pretraining():
    for name, text in ("web", "the cat sat "), ("code", "def return "):
        write(f"{name}/0.jsonl", (json.dumps({"text": text * (1 + n % 9)}) for n in range(100)))
    return dict(MODEL=tiny_model("Llama"), LENGTH=16, STEPS=25, SAVE_EVERY=11, RATE=0.03)


def click_log():
    random, lines = np.random.default_rng(0), []
    for ad, site, views in random.integers([0, 0, -2], [20, 2000, 50], (2000, 3)):
        click = random.random() < (0.9 if ad % 2 else 0.1)
        counts = [views or "", 2**24 + 1, *[1] * 11]
        lines.append(
            "\t".join(map(str, [int(click), *counts, f"{ad:08x}", *[f"{site % 9:08x}"] * 25]))
        )
    write("train.txt", lines)
    return dict(BATCH_SIZE=64, EPOCHS=4)


def time_series():
    random, lines = np.random.default_rng(0), ["date,store,sold,visits"]
    for day in random.permutation(301):
        for store in range(4):
            week = np.sin(2 * np.pi * day / 7 + store)
            means = [50 + 9 * store + 10 * week, 300 + day - 80 * week]
            sold, visits = random.normal(means, [1, 9])
            lines.append(f"{np.datetime64('2023-01-01') + day},s{store},{sold:.1f},{visits:.0f}")
    write("sales.csv", lines)
    return {}


def lightning():
    sizes = np.random.default_rng(0).normal(size=(200, 2)) + np.arange(200)[:, None] % 2 * 6
    rows = (f"{length},{width},{'ab'[n % 2]}" for n, (length, width) in enumerate(sizes))
    write("flowers.csv", ["length,width,species", *rows])
    return dict(EPOCHS=3)


def hugging_face_trainer():
    rows = (f"{['good', 'bad'][n % 2]}{' film' * (n % 3)},{'yn'[n % 2]}" for n in range(80))
    write("reviews.csv", ["text,sentiment", *rows])
    return dict(MODEL=tiny_model("Bert"), EPOCHS=4, RATE=0.02)


def jax():
    for split, rows in ("train", 500), ("test", 50):
        labels = np.arange(rows) % 10
        pixels = np.random.default_rng(rows).integers(0, 50, (rows, 28, 28), np.uint8)
        pixels[np.arange(rows), labels] = 255
        rowmap.ingest({"data": pixels, "label": labels}, f"fashion/{split}")
    return {}


def bucket():
    """The test has made the cache, and gives its URL."""
    from torch import nn

    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    return dict(SIZE=8, EPOCHS=2, RATE=0.1, model=model)


def run(page, **values):
    import torch

    torch.manual_seed(0)
    code = "\n".join(blocks(page))
    if page.parent.name == "recipes":
        values |= globals()[page.stem.replace("-", "_")]()
    for name in values:
        code, count = re.subn(rf"^{name} = .*", "", code, flags=re.MULTILINE)
        assert count == 1, name
    # The second run of this one resumes from the last checkpoint of the first.
    for _ in range(2 if page.name == "pretraining.md" else 1):
        exec(compile(code, page.name, "exec"), {"__name__": "__main__", **values})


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
