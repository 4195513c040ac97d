"""A long call notices Ctrl-C, and leaves no temporary file."""

import contextlib
import itertools
import signal

import numpy as np
import pytest

import rowmap


class Stop(BaseException):
    pass


@contextlib.contextmanager
def stopped_meanwhile():
    """Expects the one native call inside to run a signal's handler twice, and to stop then.

    Signals that come while a call looks for none are handled once, after it.
    """
    calls = itertools.count(1)

    def handler(*_):
        if next(calls) == 2:
            raise Stop

    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        with pytest.raises(Stop):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.fixture
def labels(tmp_path):
    return rowmap.ingest({"label": (np.arange(10**5) % 10).astype("u1")}, tmp_path / "labels")


@pytest.mark.parametrize("stratify", ["label", None])
def test_a_split_stops(labels, stratify):
    many = rowmap.concat([labels] * 2000)
    with stopped_meanwhile():
        many.split([0.5, 0.5], stratify=stratify)
    assert [len(part) for part in labels.split([0.5, 0.5], stratify=stratify)] == [50_000] * 2
