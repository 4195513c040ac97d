"""Each example runs on a small generated problem, and solves it."""

import re
import subprocess
import sys
import wave
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from isolation import torchrun
from PIL import Image

pytestmark = pytest.mark.skipif(find_spec("torch") is None, reason="torch is not installed")
EXAMPLES = Path(__file__).parents[2] / "examples"


def run(folder, name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.check_output(command, cwd=folder, text=True, timeout=300)


def last(name, output):
    return float(re.findall(rf"{name}=([\d.]+)", output)[-1])


def test_tabular(tmp_path):
    random, lines = np.random.default_rng(0), ["length,kind,weight,age"]
    for kind in random.choice(3, 400, p=[0.7, 0.2, 0.1]):
        length, weight = random.normal([5 * kind, 1000 + 400 * (kind == 1)], [1, 50])
        lines.append(f"{length},{'abc'[kind]},{weight},{random.choice(['', '1', '2'])}")
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    assert last("accuracy", run(tmp_path, "tabular.py", "rows.csv", "kind", "--epochs=3")) > 0.95


def test_language_model(tmp_path):
    words = np.random.default_rng(0).choice(["mapped", "rows", "load", "quickly"], (200, 8))
    (tmp_path / "text.txt").write_text("\n\n".join(map(" ".join, words)))
    output = run(tmp_path, "language_model.py", "text.txt", "--steps=40", "--context=16")
    assert last("perplexity", output) < 2.5


def test_images_resume_on_another_number_of_ranks(tmp_path):
    random = np.random.default_rng(0)
    for channel, color in enumerate(["red", "green", "blue"]):
        (tmp_path / "photos" / color).mkdir(parents=True)
        for number in range(50):
            pixels = random.integers(0, 100, (20 + number % 7, 24, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(tmp_path / "photos" / color / f"{number}.jpg")
    command = EXAMPLES / "images_ddp.py", "photos", "--size=16"
    # An epoch of 135 rows is 4 steps on two ranks, and 8 on one.
    assert "step 22, epoch 5:" in (output := torchrun(2, *command, "--steps=22", cwd=tmp_path))
    assert "accuracy=1.0000 on 15 images" in output
    assert "step 26, epoch 6: accuracy=1.0" in torchrun(1, *command, "--steps=26", cwd=tmp_path)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_contrastive(tmp_path):
    random = np.random.default_rng(0)
    for number in range(32):
        pixels = random.integers(0, 40, (20, 24, 3)) + random.integers(0, 216, 3)
        save(tmp_path / f"photos/{number}.png", pixels.astype(np.uint8))
    output = run(tmp_path, "contrastive.py", "photos", "--size=12", "--epochs=8")
    # Chance is 1 in 16.
    assert last("matched", output) > 0.5


def test_audio_clips(tmp_path):
    lines = ["path,label", "broken.wav,low"]
    (tmp_path / "broken.wav").write_bytes(b"RIFF")
    for number in range(39):
        label, speed = [("low", 0.2), ("high", 1.5)][number % 2]
        with wave.open(str(tmp_path / f"{number}.wav"), "wb") as clip:
            clip.setparams((1, 2, 8000, 0, "NONE", ""))
            clip.writeframes((np.sin(np.arange(100 + 9 * number) * speed) * 2e4).astype("<i2"))
        lines.append(f"{number}.wav,{label}")
    (tmp_path / "clips.csv").write_text("\n".join(lines))
    assert last("accuracy", run(tmp_path, "audio_clips.py", "clips.csv", "--epochs=5")) > 0.95
