"""A release's saved states and pickles load, and go on with the same rows and draws."""

import re

import pytest
import replay
from replay import differences

import rowmap

STATES, PICKLES = replay.every("states"), replay.every("pickles")


@pytest.fixture
def enter_release(tmp_path_factory, monkeypatch):
    """Makes a copy of a release's files the working folder."""
    return lambda it: monkeypatch.chdir(replay.restored(it, tmp_path_factory.getbasetemp()))


@pytest.mark.parametrize("name", STATES)
def test_a_saved_state_resumes(name, enter_release):
    release, case = STATES[name]
    enter_release(release)
    assert replay.following(case) == case["follows"]


@pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")
@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_and_the_program_that_made_it_give_what_they_gave(name, enter_release):
    release, case = PICKLES[name]
    if "rowmap.torch" in case["make"]:
        pytest.importorskip("torch")
    enter_release(release)
    for value in replay.unpickled(case["pickle"]), replay.run(case["make"]):
        now = replay.outcome(case, value)
        assert list(differences(case["gives"], now, case["tolerance"])) == []


def test_every_transform_and_metric_of_the_first_release_is_in_a_pickle():
    first = replay.RELEASES[0]
    programs = " ".join(case["make"] for case in replay.kept(first, "pickles"))
    for module, short in ("transforms", "T"), ("metrics", "M"):
        start = f"rowmap.{module}: class "
        lines = (first / "python-api.txt").read_text().splitlines()
        names = {line.removeprefix(start) for line in lines if line.startswith(start)}
        assert {it for it in names if f"{short}.{it}(" not in programs} == {module[:-1].title()}


def test_a_changed_state_is_noticed(enter_release):
    release, case = STATES["1-cache-shuffled-keep-2"]
    enter_release(release)
    assert replay.following(case | {"state": case["state"] | {"position": 7}}) != case["follows"]
    with pytest.raises(rowmap.MismatchError):
        replay.following(case | {"state": case["state"] | {"data": "0" * 32}})


def test_other_draws_are_outside_the_tolerance(enter_release):
    for release, case in PICKLES.values():
        # A crop of twice the area never fits, and falls back on the centre.
        if not re.search(r"T\.(Random|Pca|\w+Jitter)", case["make"]) or "scale=(2" in case["make"]:
            continue
        enter_release(release)
        # The same rows at the same positions, with each transform at the next place in its list.
        shifted = replay.run(case["make"].replace("'data': [", "'data': [T.Decode(), "))
        now = replay.outcome(case, shifted)
        assert list(differences(case["gives"], now, case["tolerance"])), case["make"]


@pytest.mark.parametrize(
    ("now", "count"),
    [
        ({"a": [1, 0.5], "b": {"c": None, "new": 1}, "new": 2}, 0),
        ({"a": [1, 0.5], "b": {"d": None}}, 1),
        ({"a": [2, 0.5001], "b": {"c": None}}, 2),
        ({"a": [1.0, "0.5"], "b": {"c": 0}}, 3),
        ({"a": [1], "b": [None]}, 2),
    ],
)
def test_a_result_may_gain_keys_and_nothing_else(now, count):
    assert len(list(differences({"a": [1, 0.5], "b": {"c": None}}, now))) == count
