"""A long call notices Ctrl-C, and leaves no temporary file."""

import contextlib
import functools
import gzip
import io
import itertools
import os
import signal
import subprocess
import sys
import tarfile
import time

import numpy as np
import pytest

import rowmap
from rowmap import transforms as T


class Stop(BaseException):
    pass


@contextlib.contextmanager
def stopped_meanwhile():
    """Expects the one native call inside to run a signal's handler twice, and to stop then.

    Signals that come while a call looks for none are handled once, after it.
    """
    calls = itertools.count(1)

    def handler(*_):
        if next(calls) == 2:
            raise Stop

    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        with pytest.raises(Stop):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def expect_a_stop(call, dataset_of):
    """A fast machine may finish before the second look for signals, so the dataset then grows."""
    *smaller, largest = 1, 3, 9
    for scale in smaller:
        names = {"rowmap": rowmap, "ds": dataset_of(scale)}
        with contextlib.suppress(pytest.fail.Exception):
            with stopped_meanwhile():
                eval(call, names)
            return
    names = {"rowmap": rowmap, "ds": dataset_of(largest)}
    with stopped_meanwhile():
        eval(call, names)


@pytest.fixture
def labels(tmp_path):
    return rowmap.ingest({"label": (np.arange(10**5) % 10).astype("u1")}, tmp_path / "labels")


@pytest.mark.parametrize("stratify", ["label", None])
def test_a_split_stops(labels, stratify):
    call = f"ds.split([0.5, 0.5], stratify={stratify!r})"
    expect_a_stop(call, lambda scale: rowmap.concat([labels] * 1000 * scale))
    assert [len(part) for part in labels.split([0.5, 0.5], stratify=stratify)] == [50_000] * 2


@pytest.mark.parametrize(
    "call",
    [
        "ds[:]",
        "ds.sample(len(ds))",
        "ds['label'] == 1",
        "ds.unique()",
        "ds.source_rows",
        "ds.sort('label')",
        "ds.loader(balance='label')",
        "ds.loader(len(ds), shuffle=True).rows_at(0)",
        "next(iter(ds.loader(len(ds), shuffle=True)))",
        "next(iter(ds.loader(len(ds) // 2, shuffle=True, threads=2)))",
        "rowmap.mix([ds, ds], [1, 1], len(ds)).windows('label', 2)",
    ],
)
def test_a_long_read_stops(labels, call):
    expect_a_stop(call, lambda scale: rowmap.mix([labels] * 20, [1] * 20, scale * 2 * 10**7))


@pytest.mark.slow
def test_a_few_small_images_stop_if_a_step_makes_them_large(cache):
    ds = rowmap.ingest({"data": np.zeros((47, 2, 2), "u1")}, cache)
    slow = [T.Resize(4000), T.ColorJitter(0.5), T.Resize(2)]
    with stopped_meanwhile():
        ds.take(range(47), transforms={"data": slow})


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pass_that_was_stopped_goes_on_with_the_same_batch(cache, threads):
    ds = rowmap.ingest({"data": np.zeros((10**5, 2, 2), "u1")}, cache)
    slow = {"data": [T.Resize(128), T.ColorJitter(0.5), T.Resize(2)]}
    lists = [[0], range(1, 10**5), [0]]
    # With more ahead, the consumer may make the long batch itself while it waits for the first.
    loader = ds.loader(batch_sampler=lists, transforms=slow, threads=threads, prefetch=1)
    batches = iter(loader)
    assert next(batches).indices.tolist() == [0]
    for _ in range(2):
        with stopped_meanwhile():
            next(batches)
    assert loader.state_dict()["position"] == 1


def temporaries(folder):
    """`os.walk` passes over a folder that a running job removes meanwhile; `rglob` fails."""
    names = (name for _, folders, files in os.walk(folder) for name in folders + files)
    return [name for name in names if "rowmap-tmp" in name or name[0] == "."]


@pytest.mark.parametrize(
    "job",
    [
        *(f"ds.export(folder / 'out.{it}')" for it in ["csv", "npz", "arrow", "parquet"]),
        "rowmap.checksum(ds)",
        "ds.stats('label')",
        "rowmap.metrics.MeanAbsoluteError().update(ds['label'], ds['label'])",
        "rowmap.ingest(ds, folder / 'copy')",
        "ds.bench(seconds=1e6, shuffle=False)",
    ],
)
def test_a_job_over_all_rows_stops(tmp_path, labels, job):
    ds = rowmap.concat([rowmap.concat([labels] * 300)] * 300)
    with stopped_meanwhile():
        eval(job, {"rowmap": rowmap, "ds": ds, "folder": tmp_path})
    assert not temporaries(tmp_path) and not list(tmp_path.glob("out.*"))


def tar_header(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, dict(descr="|u1", fortran_order=False, shape=shape))
    return file.getvalue()


#: A file's start, and what it goes on with.
ENDLESS = {
    "table.csv.gz": (b"x,label\n", b"1,a\n"),
    "rows.jsonl.gz": (b"", b'{"x":1}\n'),
    "rows.libsvm.gz": (b"", b"1 1:0.5\n"),
    "blank.csv.gz": (b"x,y\n" + b"1,2\n" * 50_000, b"\n"),
    "samples.tar.gz": (tar_header("a.txt", 0) + tar_header(".skipped", 2**40), b"\0"),
    "array.npy.gz": (npy_header((2**24, 2**10)), b"\0"),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_ingest_stops_within_one_compressed_file(tmp_path, cache, name):
    start, rest = ENDLESS[name]
    member = gzip.compress(rest * (2**22 // len(rest)))
    (tmp_path / name).write_bytes(gzip.compress(start) + member * 2**12)
    with stopped_meanwhile():
        rowmap.ingest(tmp_path / name, cache, on_error="skip")
    assert not temporaries(tmp_path) and not (cache / "rowmap.index").exists()


@contextlib.contextmanager
def command(*arguments, cwd, until, **options):
    """The running command, once `until` holds."""
    with subprocess.Popen([sys.executable, "-m", "rowmap", *arguments], cwd=cwd, **options) as job:
        try:
            while not until():
                assert job.poll() is None
                time.sleep(0.005)
            yield job
        finally:
            job.kill()


@pytest.fixture
def long_export(tmp_path, cache):
    """Its CSV would have 100 GB."""
    rowmap.ingest({"label": ["a" * 10**6]}, tmp_path / "one", label="label")
    rowmap.ingest(rowmap.open(tmp_path / "one").subset([0] * 10**5), cache)
    arguments = "export", cache, "-o", "out.csv"
    return functools.partial(command, *arguments, cwd=tmp_path, until=lambda: temporaries(tmp_path))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_the_command_cleans_up_and_then_dies_of_its_signal(tmp_path, long_export, number):
    (tmp_path / "out.csv").write_text("earlier")
    as_usual = functools.partial(signal.signal, number, signal.SIG_DFL)
    with long_export(stderr=subprocess.PIPE, preexec_fn=as_usual) as job:
        # `timeout` sends its signal twice.
        job.send_signal(number)
        job.send_signal(number)
        assert (job.wait(60), job.stderr.read()) == (-number, b"")
    assert not temporaries(tmp_path) and (tmp_path / "out.csv").read_text() == "earlier"


@pytest.mark.parametrize("ignored", [signal.SIGINT, signal.SIGHUP])
def test_an_ignored_signal_stays_ignored(tmp_path, long_export, ignored):
    with long_export(preexec_fn=lambda: signal.signal(ignored, signal.SIG_IGN)) as job:
        job.send_signal(ignored)
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(0.2)
        job.terminate()
        assert job.wait(60) == -signal.SIGTERM


@pytest.mark.slow
def test_finished_parts_stay_for_a_resume(tmp_path, cache, cli):
    (tmp_path / "a.csv").write_text("x\n" + "1\n" * 1000)
    numbers = b"".join(b"%d\n" % number for number in range(300_000))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(b"x\n" + numbers, 1))
    arguments = "ingest", "a.csv", "b.csv.gz", "-o", cache, "--shard-size=1KiB", "--threads=1"
    has_shards = lambda: len(list(cache.glob("shards/*"))) > 10  # noqa: E731
    with command(*arguments, cwd=tmp_path, until=has_shards) as job:
        job.terminate()
        assert job.wait(60) == -signal.SIGTERM
    assert not temporaries(tmp_path) and not (cache / "rowmap.index").exists()
    assert "finished" in cli(*arguments, cwd=tmp_path).stderr
    assert len(rowmap.open(cache)) == 301_000
