"""An ingest reads what it was given, and no command reads or harms a cache by accident."""

import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rowmap
from rowmap import _native

pytestmark = pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def csv(path, *numbers):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("a\n" + "".join(f"{number}\n" for number in numbers))


def values(dataset, column="data"):
    return np.asarray(dataset[column]).ravel().tolist()


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["run[1]", "run?", "run*", "run{1,2}", "run[", "\udcff[1]"])
def test_a_folder_that_exists_is_no_pattern(name):
    csv("run1/t.csv", 999)
    csv("run1/only-there.csv", 999)
    csv(f"{name}/t.csv", 1)
    assert values(rowmap.ingest(f"{name}/*.csv", "from-above")) == [1]
    os.chdir(name)
    for source in "*.csv", "{t,u*}.csv", f"../{name}/?.csv":
        assert values(rowmap.ingest(source, "../cache")) == [1]
    dataset = rowmap.ingest("*.csv", "cache", labels="[t].csv")
    assert (values(dataset, "label"), dataset.info().status) == ([1], "fresh")
    with pytest.raises(rowmap.NotFoundError):
        rowmap.ingest("only-there.csv", "cache")
    csv("u.csv", 2)
    assert dataset.info().reason.endswith("u.csv is new")


def test_a_pattern_gives_each_file_once_and_in_order():
    for number, path in enumerate(["a/b/c.csv", "a/d.csv", "e.csv", ".f.csv", ".g/h.csv"]):
        csv(f"raw/{path}", number)
    os.symlink("..", "raw/a/.up")
    expected = {"**/*": [0, 1, 2], "**": [0, 1, 2], "*/": [0, 1], "*/d.csv": [1], "[a-e].csv": [2]}
    for pattern, rows in expected.items():
        assert values(rowmap.ingest(f"raw/{pattern}", "cache")) == rows
    os.symlink("..", "raw/a/up")
    assert values(rowmap.ingest("raw/**/*.csv", "cache")) == [0, 1, 2]


@pytest.mark.parametrize("source", ["raw", "raw/*", "raw/**/*", "raw/**/*.arrow", "the shell's"])
@pytest.mark.parametrize("append", [False, True])
def test_no_cache_among_the_sources_is_read(source, append):
    os.mkdir("raw")
    rowmap.ingest({"data": [1, 2]}, "first").export("raw/rows.arrow")
    if source != "the shell's":
        rowmap.ingest({"data": [9]}, "raw/other")
    for _ in range(3):
        given = sorted(Path("raw").iterdir()) if source == "the shell's" else source
        dataset = rowmap.ingest(given, "raw/cache", append=append)
        assert (values(dataset), dataset.info().status) == ([1, 2], "fresh")
        if not os.path.exists("raw/shards") and source != "the shell's":
            os.symlink("cache/shards", "raw/shards")


@pytest.mark.parametrize("expanded", [False, True])
def test_a_join_of_caches_does_not_join_itself(expanded):
    for number in 1, 2, 3:
        rowmap.ingest({"data": [number]}, f"parts/{number}")
        given = sorted(Path("parts").iterdir()) if expanded else "parts/*"
        assert values(rowmap.ingest(given, "parts/all")) == [1, 2, 3][:number]


def test_a_cache_is_joined_with_another_only_once():
    rowmap.ingest({"data": [1]}, "all")
    rowmap.ingest({"data": [2]}, "new")
    assert values(rowmap.ingest(["all", "new"], "all")) == [1, 2]
    with pytest.raises(rowmap.CacheError, match="its own source"):
        rowmap.ingest(["all", "new"], "all")


def test_a_cache_beside_other_files_keeps_its_rows():
    csv("old.csv", 1)
    csv("new.csv", 2)
    rowmap.ingest("old.csv", "all")
    with pytest.raises(rowmap.CacheError, match="its own source.*--append"):
        rowmap.ingest(["all", "new.csv"], "all")
    assert values(rowmap.ingest(["all", "new.csv"], "all", append=True)) == [1, 2]


def test_an_interrupted_cache_among_the_sources_is_passed_over():
    csv("raw/a.csv", 1)
    _native.Ingest(["raw/a.csv"], "raw/cache", {}).close()
    assert values(rowmap.ingest(["raw/a.csv", "raw/cache"], "raw/cache")) == [1]


def test_a_cache_is_not_made_from_its_own_shards_or_among_anothers():
    rowmap.ingest({"data": [1]}, "cache")
    with pytest.raises(rowmap.SourceError, match="a part of the cache"):
        rowmap.ingest("cache/shards", "cache")
    for source in "cache", {"data": [2]}:
        with pytest.raises(rowmap.CacheError, match="a part of the cache"):
            rowmap.ingest(source, "cache/shards/inner")


def test_no_output_replaces_a_file_of_a_cache_or_a_source():
    os.mkdir("p")
    np.save("p/x.npy", np.zeros((2, 4, 4), "u1"))
    rowmap.ingest("p/x.npy", "p/cache")
    os.rename("p", "q")
    dataset, (shard,) = rowmap.open("q/cache"), Path("q/cache/shards").iterdir()
    rowmap.ingest(dataset, "q/copy")
    os.symlink(shard, "link")
    os.link(shard, "hard")
    os.link("q/x.npy", "hard-source")
    os.symlink("q/cache/meta", "folder")
    os.symlink("q/cache/shards/new", "dangling")
    before = files("q")
    targets = [shard, "q/cache/rowmap.index", "q/cache/rowmap.lock", "q/copy/rowmap.index"]
    for target in [*targets, "link", "hard", "folder/new", "dangling", "q/x.npy", "hard-source"]:
        with pytest.raises(rowmap.UsageError, match="choose another name"):
            dataset.subset([0]).export(target, format="arrow")
        with pytest.raises(rowmap.UsageError, match="choose another name"):
            dataset.contact_sheet(target)
    assert files("q") == before
    dataset.export("q/cache/beside.arrow")


def bind(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)


ODDITIES = {
    "dangling": lambda path: os.symlink("nowhere", path),
    "self": lambda path: os.symlink(os.path.basename(path), path),
    "loop": lambda path: os.symlink(".", path),
    "fifo": os.mkfifo,
    "socket": bind,
    "device": lambda path: os.symlink("/dev/zero", path),
}


@pytest.mark.parametrize("make", ODDITIES.values(), ids=ODDITIES)
@pytest.mark.parametrize("kind", ["csv", "parquet", "png"])
def test_what_is_skipped_may_be_anything(make, kind):
    os.mkdir("raw")
    if kind == "png":
        Image.new("L", (2, 2)).save("raw/a.png")
    else:
        rowmap.ingest({"data": [1]}, "rows").export(f"raw/a.{kind}")
    for name in ".hidden", "__MACOSX", "README", "_SUCCESS", "notes.md":
        make(f"raw/{name}")
    with pytest.warns(rowmap.RowmapWarning, match="passed over.*README and 2 more"):
        assert rowmap.ingest("raw", "cache").info().status == "fresh"
    assert len(rowmap.ingest("raw", "cache", append=True)) == 1
    make(f"raw/b.{kind}")
    assert rowmap.open("cache").info().status == "stale"
    for source in "raw", f"raw/b.{kind}", f"raw/*.{kind}":
        with pytest.raises(rowmap.Error, match=f"b.{kind}"):
            rowmap.ingest(source, "cache")


def retarget(path):
    os.unlink(path)
    os.symlink("other.csv", path)


def to_fifo(path):
    os.unlink(path)
    os.mkfifo(path)


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize("accident", [os.unlink, retarget, to_fifo, lambda _: os.unlink("a.csv")])
def test_a_source_that_goes_after_the_survey_is_an_error(accident, on_error):
    csv("a.csv", 1, 2)
    csv("other.csv", 3, 4)
    os.symlink("a.csv", "link.csv")
    job = _native.Ingest(["link.csv"], "cache", {"on_error": on_error})
    accident("link.csv")
    with pytest.raises(rowmap.Error, match="link.csv"):
        job.commit()
    assert not os.path.exists("cache/rowmap.index")


def replace():
    rowmap.ingest({"data": [7, 8], "label": ["x", "y"]}, "a", label="label")


def append():
    rowmap.ingest({"data": [7], "label": ["x"]}, "a", label="label", append=True)


def move_aside():
    os.rename("a", "aside")
    replace()


def leave():
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    replace()


@pytest.mark.parametrize("store", ["arrow", "parquet"])
@pytest.mark.parametrize("accident", [replace, append, move_aside, leave])
def test_an_open_dataset_gives_its_own_rows(accident, store):
    rows = {"data": [1, 2, 3], "label": ["dog", "cat", "dog"]}
    dataset = rowmap.ingest(rows, "a", label="label", store=store)
    accident()
    assert values(rowmap.ingest(dataset, "b")) == [1, 2, 3]
    assert values(rowmap.ingest(dataset.subset([2, 0]), "b")) == [3, 1]
    now = rowmap.open("a")
    assert values(rowmap.ingest([dataset, now], "b")) == [1, 2, 3, *values(now)]
    csv("three.csv", 4, 5, 6)
    assert values(rowmap.ingest("three.csv", "c", labels=dataset), "label") == [1, 0, 1]
    like = rowmap.ingest({"data": [0], "label": ["dog"]}, "d", label="label", like=dataset)
    assert like.classes == ["cat", "dog"]
    assert values(rowmap.ingest(dataset, dataset.path)) == [1, 2, 3]


def test_an_open_dataset_is_fresh_and_held_by_its_version():
    old = rowmap.ingest({"data": [1, 2]}, "a")
    rowmap.ingest(old, "b")
    new, before = rowmap.ingest({"data": [3, 4]}, "a"), files("b")
    assert values(rowmap.ingest(old, "b")) == values(rowmap.ingest(old, "b", append=True))
    assert files("b") == before
    assert values(rowmap.ingest(new, "b", append=True)) == [1, 2, 3, 4]


def test_a_cache_that_changes_during_an_ingest_of_its_open_dataset_changes_nothing():
    old = rowmap.ingest({"data": [1, 2]}, "a")
    job = _native.Ingest([old._native], "b", {})
    rowmap.ingest({"data": [3, 4]}, "a")
    job.commit()
    assert values(rowmap.open("b")) == [1, 2]
    # No worker could find that version.
    shutil.rmtree("b")
    assert _native.Ingest([old._native], "b", {}).parts() == []
