"""This build beside the last release, on the main workloads. It should be within 5% on each.

The release is built from its commit, unless ROWMAP_RELEASE_WHEEL names its wheel. Both builds read
the same caches, and each measurement is made in a new process.
"""

from __future__ import annotations

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import scale
from harness import drain, made, main, race, report, warm
from inputs import MEAN, PHOTOS, STD, fashion, floats, write_photos

import rowmap
from rowmap import transforms as T

ROOT = Path(__file__).parents[1]
RELEASE = max(ROOT.glob("tests/releases/*/commit"), key=lambda it: int(it.parent.name))
NAME = f"release {RELEASE.parent.name}"
TARGET = 0.95
#: A process repeats its workload for this many seconds, and reports the median.
SECONDS = 1.0


def unpack_release(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as source:
        if not (wheel := os.environ.get("ROWMAP_RELEASE_WHEEL")):
            commit = RELEASE.read_text().strip()
            archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
            build = ["maturin", "build", "--release", "--locked", "--out", "wheels"]
            subprocess.check_call(build, cwd=source)
            [wheel] = map(str, Path(source).glob("wheels/*.whl"))
        zipfile.ZipFile(wheel).extractall(folder)


def environments() -> dict[str, dict[str, str]]:
    """For each build, the environment in which Python imports it."""
    release = made(NAME.replace(" ", "-"), unpack_release)
    both = {"rowmap": dict(os.environ), NAME: {**os.environ, "PYTHONPATH": str(release)}}
    where = [sys.executable, "-c", "import rowmap._native as it; print(it.__file__)"]
    assert len({subprocess.check_output(where, env=it) for it in both.values()}) == 2
    return both


def workload(name: str, cache: str) -> Callable[[], float]:
    def first_batch() -> float:
        start = time.perf_counter()
        batches = iter(rowmap.open(cache).loader(1024, shuffle=True))
        next(batches)
        return time.perf_counter() - start

    def epoch() -> float:
        start = time.perf_counter()
        drain(loader)
        return time.perf_counter() - start

    if name == "w7":
        return first_batch
    crop = [T.RandomResizedCrop(224), T.RandomHorizontalFlip()]
    options: dict[str, tuple[int, list[Any]]] = {
        "w1": (256, [T.ZeroToOne()]),
        "w2": (1024, []),
        "w3": (64, [*crop, T.ChannelsFirst(), T.Normalize(MEAN, STD)]),
    }
    size, steps = options[name]
    loader = rowmap.open(cache).loader(size, shuffle=True, transforms={"data": steps})
    return epoch


def child(name: str, cache: str) -> float:
    run = workload(name, cache)
    run()
    end, seconds = time.perf_counter() + SECONDS, []
    while time.perf_counter() < end:
        seconds.append(run())
    return statistics.median(seconds)


def warm_race(name: str, cache: Path, count: int | None = None, unit: str = "rows") -> None:
    def measure(env: dict[str, str]) -> float:
        command = [sys.executable, __file__, "child", name, str(cache)]
        return float(subprocess.check_output(command, env=env))

    warm(cache)
    seconds = race({who: functools.partial(measure, it) for who, it in environments().items()}, 15)
    report(f"{name.upper()} beside {NAME}", seconds, count=count, unit=unit, target=TARGET)


def photos() -> None:
    source = made("photos", write_photos)
    warm_race("w3", made("photos.rowmap", lambda to: rowmap.ingest(source, to)), PHOTOS, "images")


def cold_race(title: str, group: Path | None) -> None:
    cache = floats(scale.COLD_ROWS)[2].path

    def measure(env: dict[str, str]) -> float:
        scale.make_cold(cache)
        return scale.measure("epoch", cache, group, env, shuffle="block")["seconds"]

    seconds = race({who: functools.partial(measure, it) for who, it in environments().items()}, 15)
    report(f"{title}, beside {NAME}", seconds, count=scale.COLD_ROWS, target=TARGET)


SECTIONS: dict[str, Callable[[], None]] = {
    "w1": lambda: warm_race("w1", fashion()[2].path, len(fashion()[2])),
    "w2": lambda: warm_race("w2", floats()[2].path, len(floats()[2])),
    "w3": photos,
    "w7": lambda: warm_race("w7", floats()[2].path),
    "cold": lambda: scale.cold(cold_race),
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        print(child(*sys.argv[2:]))
    else:
        main(SECTIONS)
