"""The code in the README and the manual runs, its links lead somewhere, and the examples learn."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from page_runs import blocks, run, save

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FASHION = Path(os.environ.get("ROWMAP_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


BUCKET_RECIPE = ROOT / "docs/recipes/bucket.md"
#: These run in another process, since JAX's threads do not survive the forks of other tests.
APART = [
    *(ROOT / "docs" / name for name in ("packing.md", "trainers.md", "frameworks.md")),
    *(it for it in PAGES if it.parent.name == "recipes" and blocks(it) and it != BUCKET_RECIPE),
]
FRAMEWORKS = "accelerate", "jax", "keras", "lightning", "torch", "torchvision", "transformers"


def every(name, output):
    return [float(it) for it in re.findall(rf"{name}=([\d.]+|nan)", output)]


def last(name, output):
    return every(name, output)[-1]


#: What must hold of each recipe's output.
SOLVED = {
    "chat-fine-tuning": lambda it: "29 of 40 chats, in 15 rows" in it and last("loss", it) < 3,
    "click-log": lambda it: last("auc", it) > 0.8,
    "detection": lambda it: every("loss", it)[0] > 0 and min(every("iou", it)) > 0.5,
    "hugging-face-trainer": lambda it: last("accuracy", it) == 1,
    "image-classification": lambda it: last("accuracy", it) == 1,
    "jax": lambda it: last("accuracy", it) == 1,
    "lightning": lambda it: last("accuracy", it) > 0.95,
    # Both runs have drawn 160 rows in shares of 4 to 1 and then 40 evenly, but one has resumed.
    "pretraining": lambda it: (
        it.count("{'web': 148, 'code': 52}") == 2 and it.count("step 22") == 1 > last("loss", it)
    ),
    "segmentation": lambda it: last("iou", it) > 0.85,
    "time-series": lambda it: (
        "training up to 29/08/2023, validating from 30/08/2023" in it
        and last("model", it) < 0.3 * last("naive", it)
    ),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder in which all the pages of `APART` have run."""
    for name in FRAMEWORKS:
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"these pages need {name}")
    folder = tmp_path_factory.mktemp("pages")
    settings = dict(JAX_PLATFORMS="cpu", KERAS_HOME=str(folder), OMP_NUM_THREADS="1")
    command = [sys.executable, Path(__file__).with_name("page_runs.py"), folder, *APART]
    subprocess.run(command, env=os.environ | settings, check=True, timeout=900)
    return folder


@pytest.mark.xdist_group("pages")
@pytest.mark.parametrize("page", APART, ids=lambda page: page.name)
def test_a_page_with_frameworks_runs_and_a_recipe_learns(page, runs):
    error = runs / page.stem / "error.txt"
    assert not error.exists(), error.read_text()
    output = (runs / page.stem / "output.txt").read_text()
    assert page.parent.name != "recipes" or SOLVED[page.stem](output), output


def test_the_bucket_recipe_learns(bucket, cli, tmp_path, monkeypatch, capsys):
    pytest.importorskip("torchvision")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for number in range(200):
        pixels = np.full((20, 24, 3), number % 100, np.uint8)
        pixels[..., number % 2] += 150
        save(f"photos/{['red', 'green'][number % 2]}/{number}.png", pixels)
    (command,) = re.findall(r"```sh\nrowmap (.*)", BUCKET_RECIPE.read_text())
    cli(*command.replace("s3://my-bucket", bucket.url).split())
    run(BUCKET_RECIPE, URL=f"{bucket.url}/photos")
    _, shuffled, _, sticky = every("accuracy", capsys.readouterr().out)
    assert shuffled > 0.95 and sticky > 0.95
    assert any((tmp_path / "local-copy").iterdir())


def run_rowmap_cells(page, names):
    """Runs the code in the second column of a page's tables, and takes a batch from each loader."""
    for cell in re.findall(r"^\|.*? \| (`.*?) \|", page.read_text(), re.MULTILINE):
        for code in re.findall("`(.*?)`", cell):
            exec(compile(f"result = {code}", code, "exec"), names)
            if hasattr(names["result"], "batch_size"):
                next(iter(names["result"]))


@pytest.mark.parametrize(
    "page",
    [it for it in PAGES if blocks(it) and it not in [*APART, BUCKET_RECIPE]],
    ids=lambda page: page.name,
)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "from-datasets.md":
        pytest.importorskip("datasets")
    names = {"__name__": "__main__"}
    for block in blocks(page):
        if "torch" in block:
            pytest.importorskip("torch", reason="the rest of the page needs torch")
        exec(compile(block, page.name, "exec"), names)
    if page.name.startswith("from-"):
        pytest.importorskip("torch", reason="the tables need torch")
        run_rowmap_cells(page, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / link).exists(), link


def accuracy(*command):
    output = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return float(output.rpartition("test accuracy:")[2])


RUST_EXAMPLE = ["cargo", "run", "--quiet", "--example", "train", "--"]


def test_the_rust_example_learns_its_own_sample():
    assert accuracy(*RUST_EXAMPLE) > 0.9


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.exists(), reason="Fashion-MNIST is not installed")
def test_both_examples_learn_fashion_mnist(cli, tmp_path):
    for split in "train", "t10k":
        images, labels = (
            FASHION / f"{split}-{it}-ubyte.gz" for it in ("images-idx3", "labels-idx1")
        )
        cli("ingest", images, "--labels", labels, "-o", tmp_path / split)
    for command in RUST_EXAMPLE, [sys.executable, "examples/train.py"]:
        assert accuracy(*command, tmp_path / "train", tmp_path / "t10k") > 0.8
    assert accuracy(*RUST_EXAMPLE, FASHION) > 0.8
