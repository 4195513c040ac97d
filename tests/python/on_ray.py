"""Tests on a real Ray cluster, which test_ray_writes_the_same_cache.py runs in isolation."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
import ray
from object_stores import ACCESS_KEY, SECRET_KEY

import rowmap

OPTIONS = {"shard_size": "64KiB"}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    interfaces = subprocess.getoutput("PATH=$PATH:/usr/sbin:/sbin ip -brief link show up")
    if [line.split()[0] for line in interfaces.splitlines()] != ["lo"]:
        pytest.exit("Ray is only started where loopback is the one interface", 1)
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temporary:
        yield ray.init(
            address="local",
            num_cpus=2,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=200 << 20,
            _temp_dir=temporary,
        )
        ray.shutdown()


@pytest.fixture
def source(tmp_path):
    """A source of several parts, with the options that join its labels."""
    random = np.random.default_rng(0)
    np.save(tmp_path / "data.npy", random.random((4000, 8, 4), "f4"))
    np.save(tmp_path / "label.npy", random.integers(0, 9, 4000))
    return tmp_path / "data.npy", {"labels": tmp_path / "label.npy", **OPTIONS}


def files(cache):
    """The bytes of the index and of every shard."""
    paths = [*cache.glob("index*"), *(cache / "shards").iterdir()]
    return {path.name: path.read_bytes() for path in paths}


def assert_same_as_local(source, cache):
    local = rowmap.ingest(source[0], cache.with_name("local"), **source[1])
    assert len(files(cache)) > 8 and files(cache) == files(local.path)


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def watched(folder, before=lambda turn: None):
    """The task's function, made to note each attempt's process and then call `before`."""
    run = rowmap.ray._run
    folder.mkdir()

    def attempt(*arguments):
        for turn in range(1000):
            try:
                os.symlink(str(os.getpid()), folder / str(turn))
                break
            except FileExistsError:
                continue
        before(turn)
        return run(*arguments)

    return attempt


def attempts(folder):
    return [int(os.readlink(path)) for path in folder.iterdir()]


def count_parts(source, cache):
    plan = rowmap._native.Ingest([source[0]], cache, rowmap._options.native_options(source[1]))
    count = len(plan.parts())
    plan.close()
    return count


@pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
def test_two_workers_write_the_shards_of_a_local_ingest(source, tmp_path, monkeypatch):
    log, cache = tmp_path / "log", tmp_path / "cache"
    parts = count_parts(source, cache)
    together = watched(log, lambda _: wait_until(lambda: len(set(attempts(log))) > 1))
    monkeypatch.setattr(rowmap.ray, "_run", together)
    for _ in "written", "fresh":
        assert len(rowmap.ray.ingest(source[0], cache, **source[1])) == 4000
        assert len(attempts(log)) == parts and os.getpid() not in attempts(log)
    assert_same_as_local(source, cache)


@pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
def test_a_worker_that_dies_in_mid_shard_has_its_part_retried(source, tmp_path, monkeypatch):
    def doom_the_third(turn):
        if turn == 2:
            # The kernel kills it when its shard reaches this size.
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    log, cache = tmp_path / "log", tmp_path / "cache"
    parts = count_parts(source, cache)
    monkeypatch.setattr(rowmap.ray, "_run", watched(log, doom_the_third))
    rowmap.ray.ingest(source[0], cache, **source[1])
    assert len(attempts(log)) == parts + 1
    assert_same_as_local(source, cache)


@pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
def test_categories_get_the_ids_of_a_local_ingest(tmp_path):
    path, lines = (
        tmp_path / "log.tsv",
        (f"{n % 2}\t{n % 900:x}\t{n**2 % 7001}" for n in range(9000)),
    )
    path.write_text("\n".join(lines))
    options = {"label": 0, "categorical": "1-2", "pack_categorical": "cat", "min_count": 3}
    options["shard_size"] = "12KiB"
    ds = rowmap.ray.ingest(path, tmp_path / "cache", **options)
    assert_same_as_local((path, options), ds.path)
    assert ds["cat"].decode(ds["cat"][10]) == ["a", "100"]


def test_a_map_writes_the_shards_of_a_local_one(source, tmp_path):
    view = rowmap.ingest(source[0], tmp_path / "input", **source[1]).subset(np.arange(0, 4000, 3))
    fault, options = tmp_path / "fault", {"key": "k", "batch_size": 200}

    def double(batch):
        if fault.exists() and batch.indices[0] == 600:
            if fault.read_text() == "raise":
                raise ZeroDivisionError("the fault")
            if fault.read_text() == "die once":
                fault.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"data": 2 * batch["data"], "label": batch["label"]}

    fault.write_text("raise")
    with pytest.raises(ZeroDivisionError) as raised:
        rowmap.ray.map(view, double, tmp_path / "cache", **options)
    assert "in double" in str(raised.value.__cause__)
    assert "rows 600 to 799" in str(raised.value.__cause__)
    fault.write_text("die")
    with pytest.raises(rowmap.Error, match="rows 400 to 799: WorkerCrashedError"):
        rowmap.ray.map(view, double, tmp_path / "cache", remote_args={"max_retries": 0}, **options)
    fault.write_text("die once")
    rowmap.ray.map(view, double, tmp_path / "cache", **options)
    assert not fault.exists()
    local = view.map(double, tmp_path / "local", **options)
    assert len(files(local.path)) > 4 and files(tmp_path / "cache") == files(local.path)


def test_workers_read_and_write_a_bucket_with_their_own_keys(source, minio, tmp_path):
    bucket = minio.bucket()
    for path in source[0], source[1]["labels"]:
        bucket.put(f"raw/{path.name}", path.read_bytes())
    given = {"endpoint_url": minio.endpoint, "key": ACCESS_KEY, "secret": SECRET_KEY}
    options = {"storage_options": given, **OPTIONS}
    data, labels = f"{bucket.url}/raw/data.npy", f"{bucket.url}/raw/label.npy"
    with warnings.catch_warnings():
        warnings.simplefilter("error", rowmap.RowmapWarning)
        ds = rowmap.ray.ingest(data, f"{bucket.url}/cache", labels=labels, **options)
    assert_same_as_local(source, bucket.download("cache", tmp_path / "cache"))
    out = minio.bucket()
    same = rowmap.ray.map(
        ds, lambda batch: dict(batch), f"{out.url}/same", batch_size=2000, storage_options=given
    )
    assert same.checksum() == ds.checksum()


def drive_and_stall(address, folder):
    """A driver whose tasks hang after the first three."""
    ray.init(address=address)
    rowmap.ray._run = watched(folder / "first", lambda turn: time.sleep(600 * (turn >= 3)))
    rowmap.ray.ingest(folder / "data.npy", folder / "cache", labels=folder / "label.npy", **OPTIONS)


def test_a_killed_driver_resumes(cluster, source, tmp_path, monkeypatch):
    log, cache = tmp_path / "log", tmp_path / "cache"
    parts = count_parts(source, cache)
    driver = subprocess.Popen(
        [sys.executable, __file__, cluster.address_info["gcs_address"], tmp_path]
    )
    try:
        wait_until(
            lambda: driver.poll() is not None or len(list(cache.glob("meta/*.receipt"))) == 3
        )
    finally:
        driver.kill()
    assert driver.wait() == -signal.SIGKILL
    with pytest.raises(rowmap.CacheError):
        rowmap.open(cache)

    monkeypatch.setattr(rowmap.ray, "_run", watched(log))
    rowmap.ray.ingest(source[0], cache, **source[1])
    assert len(attempts(log)) == parts - 3
    assert_same_as_local(source, cache)


def test_bad_rows_are_reported_as_on_one_machine(tmp_path):
    lines = ["a,b", *(f"{n},{'oops' if n in (15_000, 29_000) else n}" for n in range(30_000))]
    path, cache = tmp_path / "rows.csv", tmp_path / "cache"
    path.write_text("\n".join(lines))
    with pytest.raises(rowmap.SourceError) as raised:
        rowmap.ray.ingest(path, cache, **OPTIONS)
    assert type(raised.value) is rowmap.SourceError
    assert (raised.value.line, raised.value.field) == (15_002, "b")
    with pytest.warns(rowmap.RowmapWarning, match="2 bad rows were skipped"):
        ds = rowmap.ray.ingest(
            path, cache, on_error="skip", remote_args={"max_retries": 1}, **OPTIONS
        )
    assert len(ds) == 29_998


def test_what_workers_cannot_do_is_said(source, tmp_path, monkeypatch):
    with pytest.raises(rowmap.UsageError, match="rows in memory"):
        rowmap.ray.ingest({"x": np.arange(3)}, tmp_path / "cache")
    with (
        monkeypatch.context() as patch,
        pytest.raises(rowmap.MismatchError, match="driver has 0.0.0"),
    ):
        patch.setattr(rowmap._native, "__version__", "0.0.0")
        rowmap.ray.ingest(source[0], tmp_path / "cache", **source[1])
    monkeypatch.setattr(rowmap.ray, "_run", lambda *_: None)
    with pytest.warns(rowmap.RowmapWarning, match="a shared folder"):
        rowmap.ray.ingest(source[0], tmp_path / "cache", **source[1])
    assert_same_as_local(source, tmp_path / "cache")


def test_a_cache_reads_as_ray_data(source, tmp_path):
    ds = rowmap.ingest(source[0], tmp_path / "cache", **source[1])
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    rows = rowmap.ray.read(tmp_path / "cache", override_num_blocks=3)
    assert rows.count() == 4000
    batch = rows.take_batch(5000)
    for name, values in ds[:].items():
        np.testing.assert_array_equal(batch[name], values, strict=True)
    assert rowmap.ray.read(ds.subset([])).take_all() == []


def test_a_view_with_every_kind_of_column_reads_as_ray_data(tmp_path):
    rows = [
        {"text": "é", "bytes": b"\0", "flag": True, "tokens": [1, 2], "pair": np.ones(2)},
        {"text": None, "bytes": None, "flag": None, "tokens": None, "pair": None},
        {"text": "", "bytes": b"", "flag": False, "tokens": [], "pair": np.zeros(2)},
    ]
    (tmp_path / "rows.svm").write_text("0 1:0.5 3:2\n0\n0 2:1\n")
    view = rowmap.zip(
        rowmap.ingest(rows, tmp_path / "rows"),
        rowmap.ingest({"half": np.array([1.5, -2, 256])}, tmp_path / "half", dtype="bf16"),
        rowmap.ingest(tmp_path / "rows.svm", tmp_path / "sparse", index_base=1).select("data"),
    ).subset([2, 1, 0])
    (table,) = rowmap.ray.read(view, override_num_blocks=1).iter_batches(batch_format="pyarrow")
    assert table.to_pydict() == {
        "text": ["", None, "é"],
        "bytes": [b"", None, b"\0"],
        "flag": [False, None, True],
        "tokens": [[], None, [1, 2]],
        "pair": [[0, 0], None, [1, 1]],
        "half": [256, -2, 1.5],
        "data": [
            [{"index": 1, "value": 1}],
            [],
            [{"index": 0, "value": 0.5}, {"index": 2, "value": 2}],
        ],
    }


if __name__ == "__main__":
    drive_and_stall(sys.argv[1], Path(sys.argv[2]))
