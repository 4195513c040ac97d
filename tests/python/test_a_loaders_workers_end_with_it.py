"""A loader's thread and workers survive forks and Ctrl-C, report a death, and leave nothing behind.

Each case is a program of its own, since what it has imported decides how its workers start.
"""

import os
import signal
from pathlib import Path

import pytest
from test_map_runs_in_workers import either_start, finish, folder, start, wait_until  # noqa: F401


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@either_start
def test_workers_make_the_same_batches_and_raise_the_scripts_own_error(setup):
    text = """
        class Mine(Exception): ...
        def function(batch):
            return batch["n"].tolist(), batch.rng.random(), np.full(20_000, batch.pad).sum()
        def fails(batch):
            raise Mine("no")
        mixture = rowmap.Mixture({"a": source, "b": source}, {"a": 1, "b": 3})
        sampler = lambda: (rows for rows in [[1, 2], [3]])
        for make in (
            lambda **it: source.loader(7, shuffle=True, last="pad", **it),
            lambda **it: source.loader(batch_sampler=sampler(), **it),
            lambda **it: mixture.loader(7, **it),
        ):
            here, apart = (list(zip(range(9), make(apply=function, workers=n))) for n in (0, 1))
            assert here == apart
        try:
            list(source.loader(7, apply=fails, workers=1))
        except Mine as error:
            print("caught", "in fails" in str(error.__cause__))
    """
    assert finish(start(text, setup)) == "caught True\n"


@either_start
def test_a_dead_worker_is_an_error_in_its_turn(setup):
    text = """
        def function(batch):
            if batch.indices[0] == 8:
                if os.fork() == 0:  # It keeps the socket open.
                    os.close(1), os.close(2), time.sleep(5), os._exit(0)
                os.kill(os.getpid(), signal.SIGKILL)
            return batch
        loader = source.loader(4, apply=function, workers=2)
        try:
            list(loader)
        except rowmap.Error as error:
            print(error, loader.state_dict()["position"])
    """
    output = finish(start(text, setup))
    assert "killed by signal 9" in output and "rows 8, 9, 10, 11;" in output
    assert output.endswith(" 8\n")


@either_start
def test_nothing_is_left_after_kill_9(setup, tmp_path):
    text = """
        def function(batch):
            if batch.indices[0] >= 8:
                os.write(1, b"%d\\n" % os.getpid())
                sum(range(10**15))
            return np.zeros(1 << 20)
        held = list(source.loader(4, apply=function, workers=2, prefetch=3))
    """
    (tmp_path / "temporary").mkdir()
    program = start(text, setup, env=os.environ | {"TMPDIR": str(tmp_path / "temporary")})
    workers = [int(program.stdout.readline()) for _ in range(2)]
    assert "/dev/shm" not in Path(f"/proc/{program.pid}/maps").read_text()
    program.kill()
    finish(program, -signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, workers)))
    assert not list((tmp_path / "temporary").iterdir())


def test_a_pass_that_is_left_or_finished_ends_its_workers():
    text = """
        loader = source.loader(4, apply=lambda _: os.getpid(), workers=2)
        finished = iter(loader)
        for pid in {next(iter(loader)), *(next(finished) for _ in loader)}:
            assert not os.path.exists(f"/proc/{pid}")
    """
    finish(start(text))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_pass_goes_on_after_ctrl_c(workers):
    text = f"""
        caller = os.getpid()
        def function(batch):
            if batch.indices[0] == 20 and not os.path.exists("caught"):
                while not os.path.exists("waiting"):
                    time.sleep(0.01)
                time.sleep(0.2)
                os.killpg(caller, signal.SIGINT)
                while not os.path.exists("caught"):
                    time.sleep(0.01)
            return batch.indices.tolist()
        loader = source.loader(4, apply=function, workers={workers})
        batches = iter(loader)
        rows = [row for _ in range(5) for row in next(batches)]
        try:
            open("waiting", "w").close()
            next(batches)
        except KeyboardInterrupt:
            open("caught", "w").close()
            assert loader.state_dict()["position"] == 20
        print(rows + sum(batches, []) == list(range(60)), loader.epoch)
    """
    assert finish(start(text, start_new_session=True)) == "True 1\n"


@pytest.mark.parametrize("workers", [0, 2])
def test_a_forked_child_carries_on_and_so_does_its_parent(workers):
    text = f"""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        lock = threading.Lock()
        def function(batch):
            with lock:
                time.sleep(0.02)
            return batch.indices.tolist()
        batches = iter(source.loader(4, apply=function, workers={workers}))
        rows = next(batches)
        child = os.fork()
        assert rows + sum(batches, []) == list(range(60))
        sys.exit(child and os.waitpid(child, 0)[1])
    """
    assert finish(start(text)) == ""


@pytest.mark.parametrize("workers", [0, 2])
def test_the_interpreter_exits_while_the_function_runs(workers):
    text = f"""
        def function(batch):
            return np.sort(np.random.random(300_000))
        batches = iter(source.loader(4, apply=function, workers={workers}, epochs=None))
        next(batches)
        late = source.loader(4, apply=len, workers={workers})
        threading.Thread(target=lambda: time.sleep(0.2) or print(len(list(late)))).start()
    """
    assert finish(start(text)) == "15\n"
