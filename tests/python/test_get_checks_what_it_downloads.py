"""Every call names a mirror on loopback, so no test reaches the network."""

import gzip
import http.server
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rowmap

FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture
def mirror():
    """A server of Debian's Fashion-MNIST files, and the paths that it was asked for."""
    if not FASHION.exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=FASHION)

        def log_request(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/", asked
        server.shutdown()


def test_ranks_download_once_between_them_and_never_again(mirror, tmp_path, cli):
    url, asked = mirror
    with ThreadPoolExecutor() as pool:
        ranks = pool.map(lambda _: rowmap.get("fashion-mnist", tmp_path, mirror=url), range(2))
        (train, test), _ = ranks
    assert (len(train), train.classes[9], test.classes) == (60_000, "Ankle boot", train.classes)
    for column, name, header in [("data", "images-idx3", 16), ("label", "labels-idx1", 8)]:
        content = gzip.decompress((FASHION / f"t10k-{name}-ubyte.gz").read_bytes())
        np.testing.assert_array_equal(np.ravel(test[column]), np.frombuffer(content[header:], "u1"))

    again = cli("get", "Fashion_MNIST", "-o", tmp_path, "--mirror", url, "--json")
    assert "nothing was downloaded" in again.stderr
    assert json.loads(again.stdout)["test"]["rows"] == 10_000
    assert len(asked) == 4

    (tmp_path / "downloads/fashion-mnist/t10k-labels-idx1-ubyte.gz").write_bytes(b"damaged")
    assert len(rowmap.get("fashion-mnist", tmp_path, mirror=url)[1]) == 10_000
    shutil.rmtree(tmp_path / "test")
    assert len(rowmap.get("fashion-mnist", tmp_path, mirror=url)[1]) == 10_000
    assert asked[4:] == ["/t10k-labels-idx1-ubyte.gz"]


def test_another_datasets_files_are_refused(mirror, tmp_path, cli):
    done = cli("get", "mnist", "--mirror", mirror[0], cwd=tmp_path, status=1)
    assert "not the published f68b3c2dcbeaaa9fbdd348bbdeb94873" in done.stderr
    assert not list(tmp_path.rglob("*.gz*")) and not (tmp_path / "mnist/train").exists()


def test_a_cache_of_other_rows_is_not_replaced(mirror, tmp_path):
    rowmap.ingest({"x": [1]}, tmp_path / "test")
    with pytest.raises(rowmap.CacheError, match="holds other rows"):
        rowmap.get("fashion-mnist", tmp_path, mirror=mirror[0])
    with pytest.raises(rowmap.UsageError, match="there are mnist, fashion-mnist, cifar10"):
        rowmap.get("imagenet", tmp_path, mirror=mirror[0])
    assert (len(rowmap.open(tmp_path / "test")), mirror[1]) == (1, [])
