"""A tag gives the same rows whatever becomes of its cache, and making one changes nothing else."""

import json
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import every_kind
import numpy as np
import pytest
import spec_reader
from blake3 import blake3

import rowmap


@pytest.fixture
def write(tmp_path, cache):
    """Ingests a CSV of these numbers into the cache."""

    def ingest(numbers, name="rows.csv", **options):
        (tmp_path / name).write_text("x\n" + "".join(f"{it}\n" for it in numbers))
        return rowmap.ingest(tmp_path / name, cache, **options)

    return ingest


def numbers(cache, tag=None):
    return np.asarray(rowmap.open(cache, tag=tag)["data"]).ravel().tolist()


def files(cache):
    return {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}


def spoil(path):
    path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:])


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_through_appends_ingests_repair_and_gc(cache, store):
    ds = every_kind.ingest(cache, 300, store=store, shard_size=1 << 15)
    views = {
        "whole": ds,
        "listed": ds.subset([250, 3, 3, 70]),
        "range": ds.subset(slice(100, 200)),
        "empty": ds.subset([]),
        "joined": rowmap.concat(ds.split([0.5, 0.5])).unique("count"),
    }
    expected = {name: view.checksum() for name, view in views.items()}
    for name, view in views.items():
        view.select("text").rename("text", "words").tag(name)
    every_kind.ingest(cache, 50, seed=1, append=True)
    with pytest.warns(rowmap.RowmapWarning, match="no longer in the cache"):
        rowmap.ingest({"other": [1, 2]}, cache)
    (cache / "rowmap.index").unlink()
    assert rowmap.repair(cache).index_restored
    assert rowmap.gc(cache).files > 0
    rowmap.verify(cache)
    for name, view in views.items():
        tagged = rowmap.open(cache, tag=name, expect=expected[name])
        assert tagged.source_rows.tolist() == view.source_rows.tolist()
        assert (tagged.path is not None) == (name == "whole")
        assert tagged.verify().rows == tagged.info().rows == len(view)
        if store == "arrow":
            assert spec_reader.read_tag(cache, name)["text"] == list(view["text"])
    assert len(list((cache / "meta").glob("*.rows"))) == 2

    for name in views:
        assert spec_reader.read_index(cache)["features"]["write"] == ["tags"]
        rowmap.delete_tag(cache, name)
    rowmap.gc(cache)
    alone = rowmap.ingest({"other": [1, 2]}, cache.with_name("alone")).path
    assert (cache / "rowmap.index").read_bytes() == (alone / "rowmap.index").read_bytes()
    assert {it.name for it in files(cache)} == {it.name for it in files(alone)}


def test_saved_states_fit_before_and_after_and_on_the_tag(write, cache):
    ds = write(range(40))
    for name, view in {"whole": ds, "some": ds.split([0.5, 0.5])[0]}.items():
        loader = view.loader(4, shuffle="block")
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), [it["data"].tolist() for it in batches]
        view.tag(name)
        for again in [rowmap.open(cache, tag=name)] + [rowmap.open(cache)] * (name == "whole"):
            loader = again.loader(4, shuffle="block")
            loader.load_state_dict(state)
            assert [it["data"].tolist() for it in loader] == rest
    with pytest.raises(rowmap.MismatchError):
        rowmap.open(cache, tag="whole").loader(4, shuffle="block").load_state_dict(state)


def test_tagging_leaves_the_cache_and_its_copies_fresh(write, cache, tmp_path):
    ds, copy = write(range(9)), tmp_path / "copy"
    rowmap.ingest(cache, copy, store="parquet")
    index = (copy / "rowmap.index").stat()
    for name in "one", "two":
        ds.tag(name)
        assert rowmap.open(cache).info().status == rowmap.open(copy).info().status == "fresh"
        for source in cache, ds, rowmap.open(cache), rowmap.open(cache, tag=name):
            rowmap.ingest(source, copy, store="parquet")
        assert (copy / "rowmap.index").stat().st_ino == index.st_ino
    ds.tag("three")
    with pytest.warns(rowmap.RowmapWarning, match="already holds"):
        assert len(rowmap.ingest(cache, copy, append=True)) == 9
    next((copy / "shards").iterdir()).unlink()
    assert rowmap.repair(copy).shards_rebuilt == 1
    write(range(1, 10))
    assert rowmap.open(copy).info().status == "stale"


def test_a_map_stays_fresh_when_its_input_is_tagged(write, cache, tmp_path):
    def mapped(source):
        source.map(lambda batch: {"y": batch["data"] * 2}, tmp_path / "mapped", key="k")
        return (tmp_path / "mapped" / "rowmap.index").stat().st_ino

    first = mapped(write(range(9)).subset([4, 2]))
    rowmap.open(cache).subset([4, 2]).tag("v")
    assert mapped(rowmap.open(cache).subset([4, 2])) == mapped(rowmap.open(cache, tag="v")) == first


def test_expect_checks_the_tags_rows_and_reads_them_once(write, cache):
    ds = write(range(9))
    some, whole = ds.subset([4, 2]), ds.checksum()
    some.tag("some")
    ds.tag("whole")
    with pytest.raises(rowmap.MismatchError, match='the checksum of the tag "some" of'):
        rowmap.open(cache, tag="some", expect=whole)
    digest = some.checksum()
    rowmap.gc(cache)
    shutil.rmtree(cache / "shards")
    for tag, expected in (None, whole), ("whole", whole), ("some", digest):
        rowmap.open(cache, tag=tag, expect=expected)


def test_a_pickle_stays_on_its_rows_when_the_name_moves(write, cache):
    write(range(9)).subset([4, 2, 7]).tag("v")
    tagged = rowmap.open(cache, tag="v")
    saved = pickle.dumps([tagged, tagged.subset([2]), tagged.rename("data", "x"), tagged.loader(3)])
    write(range(20, 30)).tag("v", replace=True)
    same, last, renamed, loader = pickle.loads(saved)
    assert same[:]["data"].ravel().tolist() == renamed[:]["x"].ravel().tolist() == [4, 2, 7]
    assert next(iter(loader))["data"].ravel().tolist() == [4, 2, 7]
    assert last.source_rows.tolist() == [7]
    for view in last, renamed:
        with pytest.raises(rowmap.UsageError, match="this is a view"):
            view.info()


def test_a_name_never_moves_in_silence(write, cache):
    ds = write(range(9))
    ds.subset([1, 5]).tag("v")
    before = files(cache)
    rowmap.open(cache).subset(slice(1, 6)).subset([0, 4]).tag("v")
    rowmap.open(cache, tag="v").tag("v")
    assert files(cache) == before
    for other in ds, ds.subset([5, 1]), write(range(10, 19)).subset([1, 5]):
        with pytest.raises(rowmap.CacheError, match=r'"v" already stands for other rows.*replace'):
            other.tag("v")
    assert numbers(cache, "v") == [1, 5]
    other.tag("v", replace=True)
    assert numbers(cache, "v") == [11, 15]


def test_every_rank_may_tag_at_once(write, cache):
    write(range(9))
    start = threading.Barrier(6, timeout=60)

    def rank(number):
        view = rowmap.open(cache).subset([8, 1])
        start.wait()
        view.tag("shared")
        view.subset([number % 2]).tag(f"rank {number}")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(rank, range(6)))
    assert list(rowmap.tags(cache)) == [*(f"rank {it}" for it in range(6)), "shared"]
    assert (numbers(cache, "shared"), numbers(cache, "rank 3")) == ([8, 1], [1])


def test_an_earlier_version_can_be_tagged_until_gc_removes_it(write, cache):
    first, second = write([1]), write([2, 2])
    write([3, 3, 3])
    first.tag("first")
    rowmap.gc(cache)
    with pytest.raises(rowmap.CacheError, match="has since been removed; open it again"):
        second.tag("second")
    assert (numbers(cache), numbers(cache, "first")) == ([3, 3, 3], [1])
    assert {name: it.current for name, it in rowmap.tags(cache).items()} == {"first": False}


def test_what_cannot_be_a_tag_is_refused(write, cache):
    ds = write(range(9))
    for name in "", "é" * 128:
        with pytest.raises(rowmap.UsageError, match="1 to 255 bytes"):
            ds.tag(name)
    with pytest.raises(rowmap.UsageError, match="a tag needs rows of one cache"):
        ds.windows("data", 2).tag("v")
    with pytest.raises(rowmap.CacheError, match='no tag is named "v"; it has no tags'):
        rowmap.open(cache, tag="v")
    ds.tag("v")
    with pytest.raises(rowmap.CacheError, match='no tag is named "V"; it has "v"'):
        rowmap.delete_tag(cache, "V")


def test_a_name_is_text(write, cache, cli, tmp_path):
    ds = write(range(3))
    names = ["../../up", "/a", "rowmap.index", "\x1b[2Jred\n\u202e", "-x", "é", "e\u0301", "\0"]
    for name in names:
        ds.tag(name)
        assert numbers(cache, name) == [0, 1, 2]
    assert {it.name for it in tmp_path.iterdir()} == {"cache", "rows.csv"}
    assert [it["name"] for it in json.loads(cli("tags", cache, "--json").stdout)["tags"]] == sorted(
        names
    )
    shown = [cli("tags", cache, *flags).stdout for flags in ([], ["--json"])]
    assert len(shown[0].splitlines()) == len(names)
    shown += [cli("info", cache, *flags).stdout for flags in ([], ["--tag", names[3]])]
    shown.append(cli("head", cache, "--tag", "\x1b[1m", status=1).stderr)
    assert not set("".join(shown)) & set("\x1b\u202e\0")
    cli("tags", cache, "--delete=-x")
    assert "-x" not in rowmap.tags(cache)


def test_every_reading_command_takes_a_tag(write, cache, cli, tmp_path):
    some = write(range(100, 109)).subset([7, 2])
    some.tag("some")
    cli("tags", cache, "--add", "whole")
    cli("tags", cache, "--add", "copy", "--tag", "some")
    write([1, 2])
    cli("tags", cache, "--add", "whole", status=1)

    def run(command, *arguments):
        return json.loads(cli(command, cache, *arguments, "--json").stdout.splitlines()[0])

    tag = "--tag", "copy"
    assert run("info", *tag)["rows"] == run("verify", *tag)["rows"] == 2
    assert run("info")["tags"] == ["copy", "some", "whole"]
    assert run("head", *tag) == {"data": [107]}
    assert cli("head", cache, *tag).stdout.split()[2:] == ["0", "[107.0]", "1", "[102.0]"]
    assert run("sample", *tag)["data"] in ([107], [102])
    assert run("stats", *tag)["columns"][0]["mean"] == [104.5]
    assert run("checksum", *tag)["digest"] == some.checksum()
    run("bench", *tag, "--seconds", 0.01)
    assert "no tag is named" in cli("bench", cache, "--tag", "other", status=1).stderr
    cli("export", cache, *tag, "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["data"].tolist() == [[107], [102]]
    for flags, error in (tag, 0), (["--labels-tag=some"], 103), (["--predictions-tag=some"], 103):
        assert error in run("eval", cache, "--metric", "mae", *flags).values()


def test_the_command_ingests_a_tags_rows(write, cache, cli, tmp_path):
    def ingest(tag, *flags, output=tmp_path / "copy"):
        done = cli("ingest", cache, "--tag", tag, "-o", output, *flags)
        return numbers(output), "is fresh" in done.stderr

    ds = write(range(5))
    ds.tag("whole")
    ds.subset([4, 2]).tag("some")
    write([50])
    for tag, rows in ("whole", [0, 1, 2, 3, 4]), ("some", [4, 2]):
        assert [ingest(tag), ingest(tag)] == [(rows, False), (rows, True)]
    ds.subset([1, 3]).tag("some", replace=True)
    assert ingest("some", "--append")[0] == ingest("some", "--append")[0] == [4, 2, 1, 3]
    assert ingest("whole", output=cache) == ([0, 1, 2, 3, 4], False)
    failed = cli("ingest", cache, cache, "--tag=some", "-o", tmp_path / "two", status=2)
    assert "--tag takes one cache" in failed.stderr


def test_a_tag_cannot_drop_the_current_versions_columns(write, cache):
    ds = write(range(3)).add_columns({"y": [1, 2, 3]})
    ds.tag("v")
    ds.drop_columns("y").add_columns({"y": [4, 5, 6]})
    tagged = rowmap.open(cache, tag="v")
    for view in tagged, tagged.subset([1]):
        with pytest.raises(rowmap.UsageError, match='the columns of the tag "v" cannot change'):
            view.drop_columns("y")
    rowmap.gc(cache)
    assert (list(tagged["y"]), list(rowmap.open(cache)["y"])) == ([1, 2, 3], [4, 5, 6])


def test_verify_and_repair_cover_what_only_a_tag_keeps(write, cache):
    """Its record of sources lasts through appends, which remove those of earlier versions."""
    write(range(9), "first.csv").subset([4, 2]).tag("v")
    [shard], [index] = (cache / "shards").iterdir(), (cache / "meta").glob("*.index")
    for number in range(3):
        write([number], f"{number}.csv", append=True)
    with pytest.warns(rowmap.RowmapWarning, match="no longer in the cache"):
        write([50], "other.csv")
    rowmap.gc(cache)
    intact = files(cache)
    for path in shard, index:
        spoil(path)
        for options in {}, {"tag": "v"}:
            with pytest.raises(rowmap.CorruptError) as caught:
                rowmap.verify(cache, **options)
            assert caught.value.path == path
        with pytest.raises(rowmap.CorruptError, match='the tag "v" keeps it'):
            rowmap.verify(cache)
        assert numbers(cache) == [50]
        assert [it["path"] for it in rowmap.repair(cache).damage] == [str(path)]
        assert files(cache) == intact


@pytest.mark.parametrize(
    "change",
    [
        {"name": ""},
        {"name": "z"},
        {"rows": 2**53 + 1},
        {"identity": "0" * 32},
        {"view": None},
        {"view": None, "list": None},
        {"list": None, "start": 8},
        {"start": 1},
        {"rows": 1},
        {"rows": 3},
        {"list": np.array([4, 9], "<u4").tobytes()},
        {"index": "../rowmap"},
    ],
    ids=str,
)
def test_a_broken_rule_is_refused_though_the_checksums_agree(write, cache, change):
    ds = write(range(9))
    ds.subset([4, 2]).tag("v")
    ds.tag("w")
    if rows := change.get("list"):
        change = {"list": blake3(rows).hexdigest(16)}
        (cache / "meta" / f"{change['list']}.rows").write_bytes(rows)
    index = spec_reader.read_index(cache)
    index["tags"][0].update(change)
    text = f"rowmap index 1\n{json.dumps(index)}\n"
    (cache / "rowmap.index").write_text(f"{text}{blake3(text.encode()).hexdigest()}\n")
    for call in rowmap.open, lambda cache, tag: rowmap.verify(cache):
        with pytest.raises(rowmap.CorruptError):
            call(cache, tag="v")


def test_gc_removes_nothing_while_a_tags_index_is_damaged(write, cache):
    write(range(9)).tag("v")
    write([50], "other.csv")
    next((cache / "meta").glob("*.index")).unlink()
    before = files(cache)
    with pytest.raises(rowmap.CacheError, match=r'nothing was removed, since the tag "v".*repair'):
        rowmap.gc(cache)
    assert files(cache) == before
    assert rowmap.repair(cache).tags_restored == 1
    rowmap.gc(cache)
    assert numbers(cache, "v") == list(range(9))


def test_a_tag_beyond_repair_does_not_hold_up_the_current_version(write, cache):
    some = write(range(9)).subset([4, 2])
    some.tag("v")
    [old], [rows] = (cache / "shards").iterdir(), (cache / "meta").glob("*.rows")
    write([50, 51])
    spoil(rows)
    with pytest.raises(rowmap.CorruptError, match=r"\.rows is damaged"):
        rowmap.open(cache, tag="v")
    with pytest.raises(rowmap.CacheError, match=r'the tag "v" is not: .*\.rows is damaged.*again'):
        rowmap.repair(cache)
    some.tag("v")
    assert numbers(cache, "v") == [4, 2]

    for shard in list((cache / "shards").iterdir()):
        shard.unlink()
    with pytest.raises(
        rowmap.CacheError, match=r'"v" is not: .*rows.csv: it has changed.*--delete'
    ):
        rowmap.repair(cache)
    assert numbers(cache) == [50, 51] and not old.exists()
    rowmap.delete_tag(cache, "v")
    rowmap.verify(cache)
