"""The command's output, streams and exit status."""

import contextlib
import fcntl
import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import rowmap


@pytest.fixture
def cache(cli, tmp_path):
    np.save(tmp_path / "x", np.array([[0.1, np.nan], [np.inf, 3], [4, 5]], "f4"))
    np.save(tmp_path / "y", np.array([7, 8, 9], "u1"))
    cli("ingest", "x.npy", "--labels", "y.npy", "-o", "cache", cwd=tmp_path)
    return tmp_path / "cache"


def test_info_reports_as_python_does(cli, cache):
    report = json.loads(cli("info", cache, "--json").stdout)
    assert report == rowmap.open(cache).info()
    assert (report["rows"], report["status"], report["ingests"][0]["format"]) == (3, "fresh", "npy")
    assert "data: f32[2]" in cli("info", cache).stdout


def test_a_second_ingest_says_that_the_cache_is_fresh(cli, cache):
    done = cli("ingest", cache.parent / "x.npy", "--labels", cache.parent / "y.npy", "-o", cache)
    assert "nothing was written" in done.stderr


def test_head_and_sample_print_one_object_a_row(cli, cache):
    lines = cli("head", cache, "-n", 2, "--json").stdout.splitlines()
    assert lines == ['{"data":[0.1,null],"label":7}', '{"data":["inf",3.0],"label":8}']
    lines = cli("sample", cache, "--seed", 5, "--json").stdout.splitlines()
    expected = rowmap.open(cache).sample(seed=5)["label"].tolist()
    assert [json.loads(line)["label"] for line in lines] == expected
    assert cli("head", cache).stdout.splitlines()[3].split() == ["2", "[4.0,", "5.0]", "9"]


def test_bench_reports_rates(cli, cache):
    report = json.loads(cli("bench", cache, "--seconds", 0.05, "--json").stdout)
    assert report["bytes_per_second"] == pytest.approx(16 * report["rows_per_second"])
    assert rowmap.open(cache).bench(seconds=0.05).keys() == report.keys()


def test_exit_status(cli, cache):
    assert "not a rowmap cache" in cli("info", cache.parent, status=1).stderr
    assert cli("ingest", cache / "absent", "-o", cache, status=1).stdout == ""
    cli("ingest", cache.parent / "x.npy", "-o", cache, "--format", "xls", status=2)
    cli("head", status=2)


def test_control_characters_in_a_name_do_not_reach_the_terminal(cli, tmp_path):
    np.save(tmp_path / "\x1b[2J", np.zeros(1))
    shown = cli("ingest", tmp_path / "\x1b[2J.npy", "-o", tmp_path / "cache").stdout
    refused = cli("info", tmp_path / "\x1b[2J", status=1).stderr
    assert all("\x1b" not in text and "[2J" in text for text in (shown, refused))


def test_a_terminal_shows_progress(cache):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "rowmap", "ingest", cache.parent / "x.npy", "-o", cache]
    with open(cache / "rowmap.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        environment = {**os.environ, "TERM": "xterm"}
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment)
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while b"waiting for another writer" not in shown:
                shown += os.read(ours, 1000)
    assert child.wait(60) == 0
    assert b"waiting for another writer" in shown
    os.close(ours)


def test_json_holds_nothing_that_a_terminal_acts_on(cli, tmp_path):
    text = "\x1b[2J\x9b2J\x7f\u202e"
    rowmap.ingest({"text": [text]}, tmp_path / "text")
    printed = cli("head", tmp_path / "text", "--json").stdout
    assert printed.strip().isprintable() and json.dumps(text) in json.dumps(json.loads(printed))
