"""Workers write the shards of one process, report every failure, and end with their caller.

Each case is a program of its own, since what it has imported decides how its workers start.
"""

import importlib.util
import os
import pty
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import rowmap

START = """
import multiprocessing, os, random, signal, sys, threading, time
import numpy as np
import rowmap
source = rowmap.open("source").subset(np.arange(60)[::-1])
"""
SPAWN = 'multiprocessing.set_start_method("spawn")\n'
NO_CLOUDPICKLE = 'sys.modules["cloudpickle"] = None\n'
either_start = pytest.mark.parametrize("setup", ["", SPAWN], ids=["fork", "spawn"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, request):
    if getattr(request.node, "callspec", None) and request.node.callspec.params.get("setup"):
        pytest.importorskip("cloudpickle")
    monkeypatch.chdir(tmp_path)
    rowmap.ingest({"n": np.arange(60)}, "source")


def start(text, setup="", **options):
    """The text is no file, as a notebook's cell is none, and has no guard of `__main__`."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
    return subprocess.Popen(
        [sys.executable, "-c", START + setup + textwrap.dedent(text)], **options
    )


def finish(program, status=0):
    try:
        output = program.communicate(timeout=120)[0]
    finally:
        program.kill()
    assert program.returncode == status, output
    return output


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def index(cache):
    return Path(cache, "rowmap.index").read_text()


@either_start
def test_any_number_of_workers_writes_the_same_shards(setup):
    text = """
        caller, offset = os.getpid(), 7
        for workers in 0, 1, 3:
            source.map(
                lambda b: {"x": [[n + offset] * (n % 3) for n in b["n"].tolist()]}
                if (os.getpid() == caller) == (workers == 0) else None,
                f"cache{workers}", batch_size=4, workers=workers,
            )
    """
    assert finish(start(text, setup)) == ""
    assert index("cache0") == index("cache1") == index("cache3")
    assert rowmap.open("cache3")[0]["x"].tolist() == [66, 66]


def test_workers_draw_by_batch_and_the_caller_keeps_its_own_draws():
    text = """
        draw = lambda b: {"numpy": np.random.random(1), "python": [random.random()]}
        np.random.seed(1), random.seed(1)
        for workers in 1, 3, 0:
            source.map(draw, f"cache{workers}", key="k", batch_size=10, workers=workers)
    """
    finish(start(text))
    assert index("cache1") == index("cache3")
    assert all(len(set(column)) == 6 for column in rowmap.open("cache3").columns.values())
    assert np.array_equal(rowmap.open("cache0")["numpy"], np.random.RandomState(1).random(6))


@pytest.mark.slow
def test_torch_is_seeded_even_if_the_function_imports_it():
    if not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    text = """
        def draw(batch):
            import torch
            return {"draw": torch.rand(1), "threads": [torch.get_num_threads()]}
        for workers in 1, 2:
            source.map(draw, f"cache{workers}", batch_size=30, workers=workers)
    """
    finish(start(text))
    assert index("cache1") == index("cache2")
    assert set(rowmap.open("cache2")["threads"]) == {1}


@pytest.mark.parametrize(
    ("setup", "function", "advice"),
    [
        (SPAWN + NO_CLOUDPICKLE, "lambda b: b", "install cloudpickle"),
        (SPAWN + NO_CLOUDPICKLE + "def f(b): return b\n", "f", "install cloudpickle"),
        (SPAWN + "lock = threading.Lock()\n", "lambda b: lock and b", "; define it and what"),
    ],
    ids=["lambda", "main", "lock"],
)
def test_a_function_that_cannot_be_sent_says_what_to_do(setup, function, advice):
    output = finish(start(f"source.map({function}, 'cache', workers=1)", setup), 1)
    last = output.splitlines()[-1]
    assert "UsageError: the function cannot be sent" in last and advice in last


def test_a_modules_function_needs_no_cloudpickle():
    Path("mine.py").write_text("def f(batch):\n    print('called')\n    return batch\n")
    text = "import mine; source.map(mine.f, 'cache', workers=1)"
    assert finish(start(text, SPAWN + NO_CLOUDPICKLE)) == "called\n"


@either_start
def test_an_error_keeps_its_class_and_traceback_and_names_its_rows(setup):
    text = """
        class Odd(Exception):
            def __init__(self, a, b):
                super().__init__(a + b)
        def fail(batch):
            if batch.indices[0] == 20:
                raise Odd("not ", "picklable") if is_odd else KeyError("missing")
            return batch
        for is_odd, expected in (False, KeyError), (True, Odd):
            try:
                source.map(fail, "cache", batch_size=10, workers=2)
            except expected as error:
                print(error, error.__cause__)
    """
    output = finish(start(text, setup))
    assert output.count("in fail") == 2 and output.count("rows 20 to 29") >= 2
    assert output.startswith("'missing'") and "Odd: not picklable" in output


def test_even_stop_iteration_keeps_its_class():
    output = finish(start("source.map(lambda _: next(iter([])), 'cache', workers=1)"), 1)
    assert "\nStopIteration" in output and "RuntimeError" not in output


@pytest.mark.parametrize(
    ("death", "how"),
    [
        ("os.kill(os.getpid(), 9)", "was killed by signal 9"),
        ("os._exit(3)", "exited with status 3"),
        # Its own child keeps the pipe open for as long as the caller runs.
        ("os._exit(3) if os.fork() else (os.close(hold), os.read(end, 1), os._exit(0))", "exited"),
    ],
)
def test_a_dead_worker_is_an_error(death, how):
    text = f"""
        end, hold = os.pipe()
        die = lambda b: ({death}) if b.indices[0] == 30 else b
        source.map(die, "cache", batch_size=10, workers=2)
    """
    last = finish(start(text), 1).splitlines()[-1]
    assert f"Error: a worker {how}" in last and "while it had rows 20 to 39" in last


STALL = """
    def stall(batch):
        first = batch.indices[0]
        open(f"{first}.called", "w").close()
        if first >= 20 and not os.path.exists("go"):
            os.symlink(str(os.getpid()), f"{first}.stalled")
            sum(range(1 << 60) if WORKERS else iter(lambda: time.sleep(0.01) or 0, 1))
        return batch
    source.map(stall, "cache", key="k", batch_size=10, workers=WORKERS)
"""


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
@pytest.mark.parametrize(
    ("workers", "setup"), [(0, ""), (2, ""), (2, SPAWN)], ids=["0", "fork", "spawn"]
)
def test_a_stopped_caller_leaves_no_worker_and_resumes(stop, workers, setup):
    """The workers stall in C code that holds the GIL."""
    text = STALL.replace("WORKERS", str(workers))
    caller = start(text, setup, start_new_session=True)
    try:
        wait_until(lambda: len(list(Path().glob("*.stalled"))) == max(workers, 1))
        # With no workers, the finished parts are written while the function stalls.
        wait_until(lambda: len(list(Path().glob("cache/meta/*.receipt"))) == 2)
        (os.killpg if stop == signal.SIGINT else os.kill)(caller.pid, stop)
        assert finish(caller, -stop).count("KeyboardInterrupt") == (stop == signal.SIGINT)
        stalled = [int(os.readlink(path)) for path in Path().glob("*.stalled")]
        wait_until(lambda: all(map(has_ended, stalled)))
    except BaseException:
        os.killpg(caller.pid, signal.SIGKILL)
        raise
    for path in Path().glob("*.called"):
        path.unlink()
    Path("go").touch()
    finish(start(text))
    assert sorted(path.stem for path in Path().glob("*.called")) == ["20", "30", "40", "50"]
    assert list(rowmap.open("cache")["n"]) == list(range(60))[::-1]


def test_of_many_ranks_one_computes():
    text = """
        def compute(batch, names={"a", "b", "c"}):
            print("computed")
            while len(os.listdir("ranks")) < 3:
                time.sleep(0.01)
            return batch
        open(f"ranks/{os.getpid()}", "w").close()
        print(len(source.map(compute, "cache", key="k")))
    """
    os.mkdir("ranks")
    ranks = [start(text, env=os.environ | {"PYTHONHASHSEED": str(it)}) for it in range(3)]
    assert sorted(map(finish, ranks)) == ["60\n", "60\n", "computed\n60\n"]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_terminal_shows_the_progress(workers):
    text = f"""
        def wait(batch):
            while batch.indices[0] == 30 and not os.path.exists("go"):
                time.sleep(0.01)
            return batch
        source.map(wait, "cache", batch_size=30, workers={workers})
    """
    screen, terminal = pty.openpty()
    program, shown = start(text, stderr=terminal, env=os.environ | {"TERM": "xterm"}), bytearray()
    os.set_blocking(screen, False)
    with open(screen, "rb") as reader, open(terminal, "wb"):
        try:
            wait_until(
                lambda: shown.extend(reader.read() or b"") or re.search(b"mapping[^%]* 50%", shown)
            )
        finally:
            Path("go").touch()
        finish(program)


@pytest.mark.slow
def test_a_real_tokenizer_and_torch_work_in_workers():
    pytest.importorskip("transformers")
    text = """
        import torch, transformers
        tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
        lines = ["", "", "Hello, world", "naïve café"] * 8
        raw = rowmap.ingest({"text": lines}, "raw")
        # Both have started their threads before the fork.
        expected, _ = tokenizer(lines), torch.ones(999, 999) @ torch.ones(999, 999)
        tokens = raw.map(lambda b: tokenizer(b["text"]), "tokens", batch_size=2, workers=2)
        assert {name: [row.tolist() for row in tokens[name]] for name in tokens.columns} == expected
        embed = lambda b: {
            "sum": torch.ones(len(b.indices), 99999, requires_grad=True).sum(1),
            "noise": torch.rand(len(b.indices), 2).bfloat16(),
        }
        one, two = (tokens.map(embed, f"cache{n}", batch_size=8, workers=n) for n in (1, 2))
        assert one.checksum() == two.checksum() and set(one["sum"]) == {99999}
        assert one["noise"].dtype == rowmap.bfloat16
    """
    finish(start(text))
