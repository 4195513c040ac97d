import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from object_stores import Azurite, Minio, NotInstalled, guarded_environment
from proxy import Proxy

import rowmap

# A shell's background job starts with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The only reasons to skip under --forbid-skips: what no package can give a machine.
CANNOT_BE_INSTALLED = (
    "ROWMAP_CORPUS is not set",
    "there is no CUDA device",
    "the temporary folder is not on a disk",
    "this file system has no direct reads",
    "this system does not count a process's reads",
)
LONG_SECONDS = 0.3
#: Where pytest's cache lists the tests that took longer than that, and passed.
LONG_PASSES = "rowmap/long-passes"


def pytest_addoption(parser):
    parser.addoption(
        "--forbid-skips",
        action="store_true",
        help="fail if a test skips for want of something that could be installed",
    )
    parser.addoption(
        "--no-long-repeats",
        action="store_true",
        help=f"leave out the tests that passed in the last run, if they took over {LONG_SECONDS} s",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--no-long-repeats"):
        passed = set(config.cache.get(LONG_PASSES, []))
        config.hook.pytest_deselected(items=[it for it in items if it.nodeid in passed])
        items[:] = [it for it in items if it.nodeid not in passed]


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workerinput"):
        return
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    passed = terminal.stats.get("passed", [])
    if hasattr(config, "cache"):
        config.cache.set(LONG_PASSES, [it.nodeid for it in passed if it.duration > LONG_SECONDS])
    if not config.getoption("--forbid-skips"):
        return
    for report in terminal.stats.get("skipped", []):
        _, _, reason = report.longrepr
        if not reason.endswith(CANNOT_BE_INSTALLED):
            terminal.write(f"\n{report.nodeid} must run. {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def no_real_cloud(tmp_path_factory):
    """No test has the user's keys or local copies, or can reach a cloud's endpoints."""
    with guarded_environment():
        folder = tmp_path_factory.mktemp("local-copies")
        os.environ["ROWMAP_LOCAL"] = str(folder / "shared")
        yield (folder / str(number) for number in itertools.count())


@pytest.fixture(autouse=True)
def local_copies(no_real_cloud):
    """The test's own ROWMAP_LOCAL, which does not exist yet."""
    folder = next(no_real_cloud)
    # Not the `monkeypatch` fixture, whose `undo` a test may call.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROWMAP_LOCAL", str(folder))
        yield folder


def serving(kind, tmp_path_factory):
    try:
        server = kind(tmp_path_factory.mktemp(kind.program))
    except NotInstalled as error:
        pytest.skip(str(error))
    with server:
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    yield from serving(Minio, tmp_path_factory)


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    yield from serving(Azurite, tmp_path_factory)


@contextlib.contextmanager
def proxied(server, monkeypatch):
    with Proxy(server.port) as proxy:
        for name, value in server.environment(proxy.endpoint).items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def proxy(minio, monkeypatch):
    """A new proxy in front of MinIO, to which the environment sends every s3:// URL."""
    with proxied(minio, monkeypatch) as proxy:
        yield proxy


@pytest.fixture
def azure_proxy(azurite, monkeypatch):
    """The same for Azurite, and az://."""
    with proxied(azurite, monkeypatch) as proxy:
        yield proxy


@pytest.fixture
def bucket(minio, proxy):
    """An empty bucket, which rowmap reaches through `proxy`."""
    return minio.bucket()


@pytest.fixture
def container(azurite, azure_proxy):
    """An empty container, which rowmap reaches through `azure_proxy`."""
    return azurite.bucket()


@pytest.fixture(scope="session")
def corpus():
    """The folder of real files."""
    if "ROWMAP_CORPUS" not in os.environ:
        pytest.skip("ROWMAP_CORPUS is not set")
    return Path(os.environ["ROWMAP_CORPUS"])


@pytest.fixture(scope="session")
def cli():
    """Runs the command, and checks its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "rowmap", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert done.returncode == status, done.stderr
        assert "panicked" not in done.stderr
        return done

    return run


@pytest.fixture
def cache(tmp_path):
    """Where a cache can be made."""
    return tmp_path / "cache"


@pytest.fixture
def read(tmp_path):
    """Ingests text, through a file whose name says nothing of its format."""
    numbers = itertools.count()

    def ingest(text, **options):
        path = tmp_path / f"table{next(numbers)}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return rowmap.ingest(path, path.with_suffix(".rowmap"), **options)

    return ingest


@pytest.fixture
def from_arrays(tmp_path):
    """Ingests arrays as `data` and `label`, through .npy files."""
    count = 0

    def make(data, labels=None, **options):
        nonlocal count
        count += 1
        np.save(tmp_path / f"data{count}.npy", data)
        if labels is not None:
            options["labels"] = tmp_path / f"labels{count}.npy"
            np.save(options["labels"], labels)
        return rowmap.ingest(tmp_path / f"data{count}.npy", tmp_path / f"cache{count}", **options)

    return make
