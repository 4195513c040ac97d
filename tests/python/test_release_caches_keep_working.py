"""A release's caches open whole, are fresh, and serve --append, repair and --like."""

import shutil

import pytest
import replay
from replay import contents, differences

import rowmap

CASES = replay.every("caches")


def where(wanted):
    names = [name for name, (_, case) in CASES.items() if wanted(case)]
    return pytest.mark.parametrize("case", names, indirect=True)


def has_files(case):
    return case["info"]["status"] == "fresh"


every_cache = where(lambda case: True)


@pytest.fixture
def case(request, tmp_path_factory, monkeypatch):
    release, case = CASES[request.param]
    monkeypatch.chdir(replay.restored(release, tmp_path_factory.getbasetemp()))
    return case


@pytest.fixture
def copy(case, cache):
    """The case's cache, in a folder that the test may change."""
    return shutil.copytree(f"caches/{case['name']}", cache)


def files(cache):
    return {path: path.read_bytes() for path in cache.rglob("*") if path.is_file()}


@every_cache
def test_it_opens_whole(case):
    for access in "mmap", "pread":
        dataset = replay.cache(case["name"], access=access)
        assert contents(dataset) == case["holds"]
    assert dataset.verify().warnings == []
    assert list(differences(case["info"], replay.without_prose(replay.plain(dataset.info())))) == []


@where(lambda case: has_files(case) and "also" not in case)
def test_the_same_ingest_finds_it_fresh(case, copy):
    before = files(copy), (copy / "rowmap.index").stat().st_ino
    replay.ingest(case["first"], copy)
    assert (files(copy), (copy / "rowmap.index").stat().st_ino) == before


@every_cache
def test_rows_are_appended_to_it(case, copy):
    assert contents(replay.ingest(case["more"], copy, append=True)) == case["appended"]
    if has_files(case):
        # It knows the files that it holds, both the release's and today's.
        for call in case["first"], case["more"]:
            assert len(replay.ingest(call, copy, append=True)) == case["appended"]["rows"]
        replay.damage(copy)
        rowmap.repair(copy)
    rowmap.gc(copy)
    assert contents(rowmap.open(copy)) == case["appended"]
    assert replay.version(copy) == case["versions"]["appended"]


@where(has_files)
def test_its_shards_are_repaired(case, copy):
    before = files(copy)
    replay.damage(copy)
    with pytest.raises(rowmap.CorruptError):
        rowmap.verify(copy)
    assert rowmap.repair(copy).shards_rebuilt == case["info"]["shards"]
    assert files(copy) == before


@every_cache
def test_its_index_is_repaired(case, copy):
    index = copy / "rowmap.index"
    before = index.read_bytes()
    index.write_bytes(before.replace(b'"rows"', b'"r0ws"', 1))
    assert rowmap.repair(copy).index_restored
    assert index.read_bytes() == before


@every_cache
def test_another_cache_is_made_like_it(case, cache):
    made = replay.ingest(case["other"], cache, like=f"caches/{case['name']}")
    assert contents(made) == case["liked"]
    assert replay.version(cache) == case["versions"]["liked"]


@every_cache
def test_its_sources_still_give_the_same_bytes(case, cache):
    """So the release opens today's cache, and a state that was saved on its own resumes on it."""
    replay.ingest(case["first"], cache)
    if "also" in case:
        replay.ingest(case["also"], cache, append=True)
    assert replay.index(cache) == replay.index(f"caches/{case['name']}")
    assert replay.version(cache) == case["versions"]["holds"]


@where(lambda case: "earlier" in case)
def test_a_pickle_from_before_an_append_stays_on_its_version(case):
    assert contents(replay.unpickled(case["earlier"]["pickle"])) == case["earlier"]["holds"]
    assert case["earlier"]["holds"]["rows"] < case["holds"]["rows"]
