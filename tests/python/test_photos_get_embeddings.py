"""The photo example embeds as the model's own processor would, and picks the photos alike."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rowmap

EXAMPLE = Path(__file__).parents[2] / "examples/photo_embeddings.py"
MODEL = "facebook/dinov2-small"
# Left, top, right and bottom, in scikit-learn's two photos. Their names alternate in the folder.
CROPS = {
    "0.jpg": ("china.jpg", (40, 40, 360, 400)),
    "1.jpg": ("flower.jpg", (150, 60, 480, 380)),
    "2.jpg": ("china.jpg", (80, 20, 340, 300)),
    "3.jpg": ("flower.jpg", (120, 100, 440, 400)),
    "4.jpg": ("china.jpg", (0, 100, 400, 380)),
    "5.jpg": ("flower.jpg", (200, 80, 500, 340)),
}


@pytest.mark.slow
def test_photos_are_embedded_once_and_filtered(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    samples = pytest.importorskip("sklearn.datasets")
    (tmp_path / "photos").mkdir()
    for name, (photo, box) in CROPS.items():
        Image.fromarray(samples.load_sample_image(photo)).crop(box).save(tmp_path / "photos" / name)

    def run(query):
        command = [sys.executable, EXAMPLE, "photos", f"photos/{query}"]
        output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
        head, *lines = output.splitlines()
        assert head == f"3 of 6 photos are like photos/{query}"
        written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        return [line.split()[1] for line in lines], written

    temples, written = run("2.jpg")
    assert temples == ["0.jpg", "2.jpg", "4.jpg"]
    assert run("5.jpg") == (["1.jpg", "3.jpg", "5.jpg"], written)

    photos = rowmap.open(tmp_path / "photos.rowmap")[:]
    images = [Image.open(tmp_path / "photos" / path) for path in photos["path"]]
    pixels = transformers.AutoImageProcessor.from_pretrained(MODEL)(images, return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.AutoModel.from_pretrained(MODEL)(**pixels).pooler_output
    cosines = (torch.nn.functional.normalize(theirs).numpy() * photos["embedding"]).sum(1)
    assert np.allclose(cosines, 1, atol=0.01)
