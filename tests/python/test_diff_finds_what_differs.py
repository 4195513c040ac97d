"""`diff` names exactly the columns and rows that differ, however they are stored."""

import json
import shutil

import every_kind
import numpy as np
import pyarrow as pa
import pytest

import rowmap

ROWS = 400


def listed(rows):
    return [row for it in rows["ranges"] for row in range(it["start"], it["end"])]


def changes(report):
    return {it["name"]: it["changes"] for it in report.columns}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """The same rows, with a column of every kind, in two ways."""
    folder = tmp_path_factory.mktemp("stores")
    columns = every_kind.columns(ROWS) | {"chat": [[{"n": str(it % 4)}] for it in range(ROWS)]}
    return [
        rowmap.ingest(columns, folder / store, label="label", store=store, shard_size=size)
        for store, size in [("arrow", "16KiB"), ("parquet", "40KiB")]
    ]


def test_stores_and_shards_make_no_difference(stores, cli):
    a, b = stores
    assert cli("diff", a.path, b.path).stdout == f"A and B are equal, with {ROWS} rows\n"
    for view in lambda it: it.subset(slice(None, None, -3)), lambda it: it.windows("tokens", 5):
        assert rowmap.diff(view(a), view(b)).equal
    assert rowmap.diff(a.subset([]), b.subset([])).equal


@pytest.mark.parametrize("other", [0, 1])
def test_each_kind_of_column_has_the_rows_that_a_comparison_of_values_finds(stores, other):
    order = np.arange(ROWS)
    moved = np.random.default_rng(0).choice(ROWS, 120, replace=False)
    order[moved] = np.roll(moved, 1)
    a, b = stores[0], stores[other].subset(order)
    ours, theirs = every_kind.plain(a[:]), every_kind.plain(b[:])
    expected = {it: [n for n in range(ROWS) if ours[it][n] != theirs[it][n]] for it in ours}
    report = rowmap.diff(a, b, max_ranges=ROWS)
    assert {it["name"]: listed(it["rows"]) for it in report.columns} == expected
    assert listed(report.rows) == sorted(moved)
    assert (report.rows["count"], report.equal) == (120, False)
    assert report == rowmap.diff(a, b, max_ranges=ROWS, threads=1)


def test_ranges_are_joined_and_cut_alike_wherever_tasks_end(tmp_path):
    values = np.zeros(140_000, np.uint8)
    a = rowmap.ingest({"x": values}, tmp_path / "a")
    values[[5, *range(65_530, 65_540), 70_000, 70_002, 139_999]] = 1
    b = rowmap.ingest({"x": values}, tmp_path / "b")
    assert listed(rowmap.diff(a, b).rows) == np.flatnonzero(values).tolist()
    assert str(rowmap.diff(a, b, max_ranges=3)).splitlines() == [
        'column "x": 14 rows differ: 5, 65530 to 65539, 70000 and 2 more',
        "of the 140000 rows that both have, 14 rows differ: 5, 65530 to 65539, 70000 and 2 more",
    ]
    assert rowmap.diff(a, b, max_ranges=0).rows == {"count": 14, "ranges": []}


def test_values_are_equal_where_checksums_are(tmp_path):
    other_nan = np.uint32(0xFFC00001).view(np.float32)
    pairs = [(np.nan, other_nan), (0.0, -0.0), (None, 0.0), (None, None), (1.0, 1.0)]
    a, b = (
        rowmap.ingest(pa.table({"x": pa.array(side, pa.float32())}), tmp_path / str(number))
        for number, side in enumerate(zip(*pairs, strict=True))
    )
    assert listed(rowmap.diff(a, b).rows) == [1, 2]
    for row in range(len(pairs)):
        ours, theirs = a.subset([row]), b.subset([row])
        assert rowmap.diff(ours, theirs).equal == (ours.checksum() == theirs.checksum())


def test_columns_and_lengths_are_compared_too(stores, read):
    ds = stores[0]
    a = ds.select("text", "double", "flag", "count")
    b = ds.select("flag", "text", "pixels", "blob").rename("pixels", "double").subset(slice(0, 398))
    report = rowmap.diff(a, b)
    assert changes(report) == {"double": ["type"], "count": ["removed"], "blob": ["added"]}
    assert [it["rows"] for it in report.columns] == [None] * 3
    assert str(report).splitlines() == [
        'column "double": f64 in A and u8[5] in B, so its rows were not compared',
        'column "count": only in A, as i64',
        'column "blob": only in B, as bytes',
        "the columns stand in another order",
        "A has 2 more rows: 398 to 399",
    ]
    assert not rowmap.diff(ds.select("text", "flag"), ds.select("flag", "text")).equal
    assert not rowmap.diff(ds, ds.subset(slice(0, -1))).equal
    assert changes(rowmap.diff(read("x,y\n1,2\n"), read("x,z\n1,2\n"))) == {"data": ["fields"]}


def test_class_ids_are_compared_by_their_names(tmp_path):
    def labelled(name, *labels):
        return rowmap.ingest({"label": labels}, tmp_path / name, label="label")

    a = labelled("a", "cat", "dog", "dog")
    renumbered = rowmap.diff(a, labelled("b", "cat", "ant", "dog"))
    assert (changes(renumbered), listed(renumbered.rows)) == ({"label": ["classes", "values"]}, [1])
    # The same ids, and so the same shard.
    assert listed(rowmap.diff(a, labelled("c", "cat", "emu", "emu")).rows) == [1, 2]
    more = labelled("d", "cat", "dog", "dog", "emu").subset(range(3))
    assert changes(rowmap.diff(a, more)) == {"label": ["classes"]}


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_equal_shards_are_never_opened(tmp_path, store):
    def made(name, *days):
        for day in days:
            np.save(tmp_path / f"{day}.npy", np.arange(100) + 100 * day)
            rowmap.ingest(tmp_path / f"{day}.npy", tmp_path / name, store=store, append=True)
        return {it.name: it for it in (tmp_path / name / "shards").iterdir()}

    ours, theirs = made("a", 0, 1, 2), made("b", 0, 7, 2, 3)
    assert len(shared := ours.keys() & theirs.keys()) == 2
    for name in shared:
        ours[name].unlink()
        theirs[name].unlink()
    a, b = rowmap.open(tmp_path / "a"), rowmap.open(tmp_path / "b")
    report = rowmap.diff(a, b)
    assert (report.lengths, listed(report.rows)) == ([300, 400], list(range(100, 200)))
    picked = [250, 3, 150, 99, 101]
    assert listed(rowmap.diff(a.subset(picked), b.subset(picked)).rows) == [2, 4]
    with pytest.raises(rowmap.CorruptError):
        rowmap.diff(a.subset(range(50)), b.subset(range(1, 51)))


def test_two_columns_of_one_shard_are_not_taken_for_equal(cache):
    ds = rowmap.ingest({"x": [1, 2, 3], "y": [1, 5, 3]}, cache)
    assert listed(rowmap.diff(ds.select("x"), ds.select("y").rename("y", "x")).rows) == [1]


def test_each_side_may_have_a_tag(cli, cache):
    first = rowmap.ingest({"x": [1, 2, 3]}, cache)
    first.tag("v1")
    first.subset([0, 2, 2]).tag("picked")
    rowmap.ingest({"x": [9, 2, 3]}, cache)

    def rows(*arguments):
        return listed(json.loads(cli("diff", *arguments, "--json", status=1).stdout)["rows"])

    assert rows(cache, "--a-tag", "v1") == [0]
    assert rows(cache, cache, "--b-tag", "picked") == [0, 1]
    assert rows(cache, "--tag", "v1", "--b-tag", "picked") == [1]
    cli("diff", cache, cache, "--tag", "v1")
    cli("diff", cache, "--a-tag", "missing", status=2)
    cli("diff", cache, "--tag", "v1", status=2)


def test_the_status_tells_a_difference_from_trouble(cli, tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    rowmap.ingest({"x\x1b[2J": [1, 2]}, a)
    rowmap.ingest({"x\x1b[2J": [1, 3]}, b)
    done = cli("diff", a, b, status=1)
    assert done.stderr == ""
    assert "\x1b" not in done.stdout
    assert "1 row differs: 1" in done.stdout
    assert json.loads(cli("diff", a, b, "--json", status=1).stdout) == rowmap.diff(a, b)
    cli("diff", a, tmp_path / "missing", status=2)
    shutil.rmtree(b / "shards")
    assert cli("diff", a, b, status=2).stdout == ""


def test_added_columns_are_compared_and_skipped_like_others(cache):
    ds = rowmap.ingest({"x": range(6)}, cache)
    some = ds.subset([4, 1]).add_columns({"y": [40, 10]})
    before = rowmap.open(cache)
    after = before.add_columns({"y": [0, 10, 20, 30, 41, 50], "z": range(6)})
    assert rowmap.diff(some, before.subset([4, 1])).equal
    report = rowmap.diff(before, after)
    assert changes(report) == {"y": ["values"], "z": ["added"]}
    assert listed(report.rows) == [0, 2, 3, 4, 5]
    shutil.rmtree(cache / "shards")
    assert changes(rowmap.diff(rowmap.open(cache), ds)) == {"y": ["removed"], "z": ["removed"]}
    assert rowmap.diff(rowmap.open(cache), rowmap.open(cache)).equal
