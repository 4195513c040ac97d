"""The code in the README and the manual runs, its links lead somewhere, and the examples learn."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FASHION = Path(os.environ.get("ROWMAP_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_apart(page, frameworks):
    """In a process of its own, since JAX's threads do not survive the forks of other tests."""
    for name in frameworks:
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"the page needs {name}")
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "KERAS_HOME": os.getcwd()}
    subprocess.run([sys.executable, "-c", "\n".join(blocks(page))], env=environment, check=True)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "frameworks.md":
        return run_apart(page, ["accelerate", "jax", "keras", "torch", "transformers"])
    if page.name == "packing.md":
        return run_apart(page, ["accelerate", "torch", "transformers"])
    if page.name == "trainers.md":
        return run_apart(page, ["accelerate", "lightning", "torch", "transformers"])
    names = {"__name__": "__main__"}
    for block in blocks(page):
        if "torch" in block:
            pytest.importorskip("torch", reason="the rest of the page needs torch")
        exec(compile(block, page.name, "exec"), names)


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
