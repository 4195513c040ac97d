"""`verify` and `checksum` beside bare hashing of the same maps, and what read checks cost."""

from __future__ import annotations

import mmap
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from blake3 import blake3
from harness import CORES, bytes_in, drain, figure, main, race, ratio, report, warm
from inputs import fashion, floats
from isal import isal_zlib
from zlib_ng import zlib_ng

import rowmap
from rowmap import transforms as T

POOL = ThreadPoolExecutor(CORES)


def bare(shards: list[Path], digest: Callable[[mmap.mmap], object]) -> Callable[[], object]:
    """Every core maps a shard and digests it in one call, with the GIL released."""

    def one(path: Path) -> None:
        with open(path, "rb") as f, mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ) as map_:
            digest(map_)

    return lambda: drain(POOL.map(one, shards))


def scans(huge: bool) -> None:
    cache = floats()[2].path
    rowmap.gc(cache)
    warm(cache, huge=huge)
    shards = list(cache.glob("shards/*"))
    size = dict(count=bytes_in(*shards), unit="B")
    pages = "2 MiB" if huge else "4 KiB"
    contenders = {
        "rowmap": lambda: rowmap.verify(cache),
        "rowmap, pread": lambda: rowmap.verify(cache, access="pread"),
        "ISA-L CRC-32": bare(shards, isal_zlib.crc32),
        "zlib-ng CRC-32": bare(shards, zlib_ng.crc32),
    }
    report(f"`verify` of W2 over {pages} pages", race(contenders, 9), target=0.8, **size)
    if huge:
        contenders = {
            "rowmap": lambda: rowmap.checksum(cache),
            "BLAKE3 of the files": bare(shards, lambda map_: blake3(map_).digest()),
        }
        report("`checksum` of W2", race(contenders, 5), **size)


def read_checks(title: str, ds: rowmap.Dataset, size: int, rounds: int, **options: object) -> None:
    warm(ds)

    def loader(verify: bool) -> rowmap.Loader:
        return rowmap.open(ds, verify=verify).loader(size, shuffle=True, **options)

    checked, unchecked = loader(True), loader(False)
    contenders = {
        "rowmap": lambda: drain(checked),
        "unchecked": lambda: drain(unchecked),
        "rowmap, first epoch": lambda: drain(loader(True)),
        "unchecked, first epoch": lambda: drain(loader(False)),
    }
    seconds = race(contenders, rounds)
    later = 100 * (ratio(seconds, "unchecked", "rowmap") - 1)
    first = 100 * (ratio(seconds, "unchecked, first epoch", "rowmap, first epoch") - 1)
    detail = f"{first:.0f}% in the first epoch"
    figure(f"Per cent that read checks add to a later epoch of {title}", later, 5, detail)


SECTIONS: dict[str, Callable[[], None]] = {
    "verify": lambda: scans(huge=True),
    "verify-small-pages": lambda: scans(huge=False),
    "w1": lambda: read_checks("W1", fashion()[2], 256, 61, transforms={"data": [T.ZeroToOne()]}),
    "w2": lambda: read_checks("W2", floats()[2], 1024, 21),
    "narrow": lambda: read_checks("narrow rows", floats(width=4)[2], 1024, 21),
}

if __name__ == "__main__":
    main(SECTIONS)
