"""A map is fresh just when it should be, resumes after any stop, and ends as a clean run does."""

import functools
import os
import shutil
import subprocess
import sys
import traceback
import warnings

import numpy as np
import pytest

import rowmap

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
OPTIONS = {"key": "v1", "batch_size": 10}


@pytest.fixture
def source(tmp_path):
    columns = {"a": np.arange(95), "b": -np.arange(95), "label": ["cat"] * 94 + ["cow"]}
    return rowmap.ingest(columns, tmp_path / "source", label="label")


class Copy:
    """Notes where each batch starts. An object's state is no part of its fingerprint."""

    def __init__(self, fails_at=None, error=None):
        self.starts, self.fails_at, self.error = [], fails_at, error

    def __call__(self, batch):
        self.starts.append(int(batch.indices[0]))
        if self.starts[-1] == self.fails_at:
            raise self.error
        return {**batch, "wide": np.zeros((len(batch.indices), 100))}


def computed(dataset, cache, stale=None, **options):
    """Where the batches start that a call computes. It must give the reason `stale`, or none."""
    function = Copy()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        dataset.map(function, cache, **{**OPTIONS, **options})
    reasons = [f"{cache} is stale, since {stale}"] if stale else []
    assert [str(it.message) for it in said] == reasons
    return function.starts


def assert_as_a_clean_run(dataset, cache, **options):
    clean = cache.with_name("clean")
    shutil.rmtree(clean, ignore_errors=True)
    computed(dataset, clean, **options)
    assert (cache / "rowmap.index").read_text() == (clean / "rowmap.index").read_text()
    rowmap.verify(cache)


ALL = list(range(0, 95, 10))
CHANGED = "the input's rows or columns have changed"


def test_a_fresh_call_reads_no_row_and_takes_no_lock(source, cache):
    assert computed(source.subset([5, 3]).select("a"), cache) == [0]
    shutil.rmtree(source.path / "shards")
    (cache / "rowmap.lock").unlink()
    assert computed(rowmap.open(source.path).subset([5, 3]).select("a"), cache) == []
    assert not (cache / "rowmap.lock").exists()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"key": "v2"}, 'it was made with the key "v1"'),
        ({"batch_size": 50}, "its batch_size was 10"),
        ({"store": "parquet"}, "its store was arrow"),
        ({"shard_size": "1MiB"}, "its shard_size was 268435456"),
    ],
)
def test_another_key_or_option_is_stale(source, cache, options, reason):
    computed(source, cache)
    assert computed(source, cache, reason, **options) == ALL[:: options.get("batch_size", 10) // 10]
    assert computed(source, cache, **options) == []


def test_without_a_key_nothing_is_fresh_or_resumes(source, cache):
    with pytest.raises(KeyError):
        source.map(Copy(90, KeyError()), cache, batch_size=10)
    assert computed(source, cache, key=None) == computed(source, cache, key=None) == ALL
    assert computed(source, cache, "it was made with no key") == ALL


def test_views_that_differ_only_in_which_column_has_a_name_are_told_apart(source, cache):
    a, b = source.select("a"), source.select("b").rename("b", "a")
    first, second = a.subset(range(5)), a.subset(range(5, 10))
    views = [
        a,
        b,
        rowmap.concat(a, b),
        rowmap.concat(b, a),
        rowmap.zip(first, second.rename("a", "c")).select("a"),
        rowmap.zip(first.rename("a", "c"), second).select("a"),
        a.windows("a", 5),
        b.windows("a", 5),
    ]
    for view in views:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert view.map(dict, cache, key="v1").checksum() == view.checksum()


def test_the_same_rows_are_fresh_however_they_are_stored(source, tmp_path, cache):
    computed(source, cache)
    copy = rowmap.ingest(source, tmp_path / "copy", store="parquet", shard_size=500)
    pieces = rowmap.concat(source.subset(range(7)), copy.subset(range(7, 95)))
    assert computed(copy, cache) == computed(pieces, cache) == []


def test_a_cache_that_cannot_be_written_is_fresh_or_says_why_not(source, tmp_path, cache):
    source.map(dict, cache, key="v1")
    copy = rowmap.ingest(source, tmp_path / "copy", store="parquet")
    script = """if True:
        import os, sys, rowmap
        os.chdir(sys.argv[1])
        copy = rowmap.open("copy")
        copy[:]
        print(len(copy.map(dict, "cache", key="v1")))
        copy.map(dict, "cache", key="v2")
    """
    subprocess.run(["chmod", "-R", "a-w", cache], check=True)
    # Root may write anywhere, but not from a namespace in which it is nobody.
    command = ["unshare", "--user"] * (os.geteuid() == 0) + [sys.executable, "-c", script, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", cache], check=True)
    assert done.stdout == f"{len(copy)}\n", done.stderr
    assert 'the cache is stale: it was made with the key "v1"' in done.stderr


def test_an_append_costs_the_last_part_and_the_new_rows(source, cache):
    computed(source, cache)
    computed(source.subset(np.arange(0, 95, 2)), cache.with_name("even"))
    rowmap.gc(cache)
    more = {"a": [None] * 20, "b": np.arange(20), "label": ["dog"] * 20}
    with pytest.warns(rowmap.RowmapWarning, match="classes"):
        longer = rowmap.ingest(more, source.path, label="label", append=True)
    assert computed(longer, cache, CHANGED) == [90, 100, 110]
    assert rowmap.open(cache).classes == ["cat", "cow", "dog"]
    assert_as_a_clean_run(longer, cache)
    even = longer.subset(np.arange(0, 115, 2))
    assert computed(even, cache.with_name("even"), CHANGED) == [40, 50]


def test_a_changed_row_costs_its_part(source, cache):
    computed(source, cache)
    rows = np.arange(95)
    rows[35] = 0
    assert computed(source.subset(rows), cache, CHANGED) == [20, 30]
    assert_as_a_clean_run(source.subset(rows), cache)


def test_a_type_is_as_wide_as_the_present_rows_need(source, cache):
    warnings.simplefilter("ignore", rowmap.RowmapWarning)
    starts = []

    def halve_the_last(batch):
        starts.append(batch.indices[0])
        return {"x": [0.5 if n == 94 else n for n in batch["a"].tolist()]}

    for rows, dtype, count in (95, "f8", 10), (100, "f8", 1), (90, "i8", 9):
        starts.clear()
        result = source.subset(np.arange(rows) % 95).map(halve_the_last, cache, **OPTIONS)
        assert (result["x"].dtype, len(starts)) == (np.dtype(dtype), count)
        assert list(result["x"])[:90] == list(range(90))
        rowmap.gc(cache)


@pytest.mark.parametrize("error", [ZeroDivisionError("no"), KeyboardInterrupt()])
@pytest.mark.parametrize(("shard_size", "again"), [(None, 60), (10_000, 70), (2_000, 80)])
def test_a_stop_loses_one_shard_at_most(source, cache, error, shard_size, again):
    """Rows 60 to 89 are one part, whose results fill three shards of 10 kB, or many of 2 kB."""
    with pytest.raises(type(error)) as raised:
        source.map(Copy(80, error), cache, shard_size=shard_size, **OPTIONS)
    assert raised.value is error and raised.traceback[-1].name == "__call__"
    assert not list(cache.glob("meta/rowmap-tmp-*"))
    assert computed(source, cache, shard_size=shard_size) == list(range(again, 95, 10))
    assert not list(cache.glob("meta/*.receipt"))
    assert_as_a_clean_run(source, cache, shard_size=shard_size)


WIDE_MAP = """
import os, resource, signal, sys, numpy as np, rowmap
source, cache, stop = sys.argv[1:]
def widen(batch):
    print(batch.indices[0], flush=True)
    if stop == "kill" and batch.indices[0] == 80:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"wide": np.full((1, 1000), batch.indices[0])}
if stop == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
result = rowmap.open(source).map(widen, cache, key="v1", batch_size=1, shard_size=100_000)
assert list(result[:]["wide"][:, 0]) == list(range(95))
"""


def wide_map(source, cache, stop):
    """A map whose parts are smaller than a shard, and so are written while the function goes on."""
    command = [sys.executable, "-c", WIDE_MAP, source.path, cache, stop]
    done = subprocess.run(command, capture_output=True, text=True)
    return [int(it) for it in done.stdout.split()], done


def test_a_kill_loses_no_more_than_shard_size_of_finished_parts(source, cache):
    assert wide_map(source, cache, "kill")[0] == list(range(81))
    again, done = wide_map(source, cache, "")
    assert done.returncode == 0, done.stderr
    assert 8000 * sum(start < 80 for start in again) <= 100_000


def test_a_part_that_cannot_be_written_stops_the_function(source, cache):
    starts, done = wide_map(source, cache, "full")
    assert "File too large" in done.stderr and len(starts) < 25
    assert not list(cache.glob("meta/rowmap-tmp-*"))
    again, done = wide_map(source, cache, "")
    assert (done.returncode, again[0]) == (0, 6)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="an exception has no notes")
def test_a_failure_names_its_rows_and_leaves_the_earlier_result(source, cache):
    before = source.map(dict, cache).checksum()
    with pytest.raises(KeyError) as raised:
        source.map(Copy(90, KeyError()), cache, batch_size=10)
    assert "rows 90 to 94" in "".join(traceback.format_exception(raised.value))
    assert rowmap.open(cache).checksum() == before


def test_damage_is_mended_as_repair_says(source, cache):
    computed(source, cache)
    shard = min(cache.glob("shards/*"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(rowmap.CacheError, match="remove the files that `rowmap verify` names"):
        rowmap.repair(cache)
    with pytest.raises(rowmap.CorruptError) as raised:
        rowmap.verify(cache)
    raised.value.path.unlink()
    assert computed(source, cache, "a shard is missing or has the wrong length") == [90]
    assert_as_a_clean_run(source, cache)


def test_the_result_is_a_cache_like_any_other(source, cache, cli):
    result = source.map(Copy(), cache, **OPTIONS)
    text = cli("info", cache).stdout
    assert 'a function of a dataset (95 rows)\nkey      "v1"\nchose    batch_size=10' in text
    assert len(rowmap.ingest(result.subset([1, 2]), cache, append=True, key="v1")) == 97
    reason = "it has 2 rows from an append, which the result will lack"
    assert computed(source, cache, reason) == []
    assert len(rowmap.open(cache)) == 95
    assert len(rowmap.ingest({"x": [1]}, cache, key="v1")) == 1
    assert computed(source, cache, "it was not made by map") == ALL


def test_a_refusal_to_lose_added_columns_loses_no_work(source, cache):
    source.map(dict, cache, key="v0").add_columns({"y": np.arange(95)})
    fewer = source.subset(range(1, 95))
    with pytest.raises(rowmap.CacheError, match='this map would lose .*"y".*; map into another'):
        computed(fewer, cache)
    rowmap.open(cache).drop_columns("y")
    assert computed(fewer, cache) == []
    assert_as_a_clean_run(fewer, cache)


def defined(tmp_path, text):
    """The `f` of a module with this text."""
    path = tmp_path / f"module{len(list(tmp_path.glob('module*')))}.py"
    path.write_text(f"import datetime, decimal, functools, re\nimport numpy as np\n{text}\n")
    names = {}
    exec(compile(path.read_text(), path, "exec"), names)
    return names["f"]


SCALE = "def g(b, by=1):\n    return {'a': b['a']}\n"
WRAP = "def wrap(g):\n    return functools.wraps(g)(lambda b: g(b))\n@wrap\n"
CLASS = "class C:\n    def __call__(self, b):\n        return {'a': b['a'] + %s}\n"


@pytest.mark.parametrize(
    ("text", "one", "other", "is_fresh"),
    [
        ("f = lambda b: {'a': b['a'] + %s}", "1", "1.0", False),
        ("f = [lambda b: {'a': b['a']}, lambda b: {'a': b['b']}][%s]", 0, 1, False),
        ("f = lambda b, n=%s: {'a': b['a'] + n}", 1, 2, False),
        ("def f(b):\n    return {'a': [n + %s for n in b['a']]}", 1, 2, False),
        ("def f(b, draw=np.random.default_rng(%s)):\n    return b", 1, 2, False),
        (WRAP + "def f(b):\n    return {'a': b['a'] + %s}", 1, 2, False),
        (CLASS + "f = C()", 1, 2, False),
        (CLASS + "f = C().__call__", 1, 2, False),
        (SCALE + "f = functools.partial(g, by=%s)", "{'n': [1]}", "{'n': [2]}", False),
        (SCALE + "f = functools.partial(g, by=%s)", "np.ones(9999)", "np.ones(9998)", False),
        (SCALE + "f = functools.partial(g, by=%s)", "np.float32", "np.float16", False),
        (SCALE + "f = functools.partial(g, by=np.array([%s], object))", "'a'", "'b'", False),
        (SCALE + "f = functools.partial(g, by=decimal.Decimal(%s))", 1, 2, False),
        (SCALE + "f = functools.partial(g, by=datetime.date(%s, 1, 1))", 2020, 2021, False),
        (SCALE + "f = functools.partial(g, by=re.compile('a' * %s))", 300, 301, False),
        (SCALE + "f = functools.partial(g, by=lambda n: n + %s)", 1, 2, False),
        (SCALE + "f = functools.partial(g, by=functools.partial(max, %s))", 1, 2, False),
        (SCALE + "by = [%s]\nf = functools.partial(g, by=by)\nby.append(f)", 1, 2, False),
        (SCALE + "f = functools.partial(g, by=%s)", "object()", "object()", True),
        ("%s\ndef f(b):\n    return b", "", "# It has moved.\n", True),
        ("f, workers = (lambda b: b), %s", 1, 2, True),
        ("n = %s\ndef f(b):\n    return {'a': b['a'] + n}", 1, 2, True),
    ],
)
def test_the_functions_own_source_counts(source, tmp_path, cache, text, one, other, is_fresh):
    source.map(defined(tmp_path, text % one), cache, key="v1")
    again = functools.partial(source.map, defined(tmp_path, text % other), cache, key="v1")
    if not is_fresh:
        with pytest.warns(rowmap.RowmapWarning, match="source or arguments have changed"):
            again()
    again()


def test_an_edit_counts_once_it_is_what_runs(source, tmp_path, cache):
    text = "def f(b):\n    return {'a': b['a'] * %s}"
    old, path = defined(tmp_path, text % 1), tmp_path / "module0.py"
    path.write_text(path.read_text().replace("* 1", "* 20"))
    source.map(old, cache, key="v1")
    with pytest.warns(rowmap.RowmapWarning, match="source"):
        assert source.map(defined(tmp_path, text % 20), cache, key="v1")[1]["a"] == 20
