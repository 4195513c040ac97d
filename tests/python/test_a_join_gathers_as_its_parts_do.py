"""A join that reads several tables as one gives what each part gives, and nothing unverified."""

import every_kind
import numpy as np
import pytest

import rowmap


def assert_gathers_as_its_parts(parts):
    joined, each = rowmap.concat(parts), [every_kind.plain(part[:]) for part in parts]
    expected = {name: [value for part in each for value in part[name]] for name in each[0]}
    # Under another join, the cells have slots of their own.
    twice, rng = rowmap.concat([joined, joined]), np.random.default_rng(0)
    for view in joined, twice:
        for size in 0, 1, 7, 100:
            for rows in rng.integers(0, len(view), (4, size)):
                for name, values in every_kind.plain(view.take(rows)).items():
                    assert values == [expected[name][row % len(joined)] for row in rows]


def test_parts_that_cannot_be_read_together_may_stand_anywhere(tmp_path):
    a, b, parquet = (
        every_kind.ingest(tmp_path / str(seed), 40, seed, store=store, shard_size=4096)
        for seed, store in enumerate(["arrow", "arrow", "parquet"])
    )
    nested = rowmap.concat([b.subset(slice(9)), parquet.subset([3, 1])])
    assert_gathers_as_its_parts([parquet, a, nested, b.subset([5, 2, 30]), parquet, b])


@pytest.mark.parametrize("stride", [None, 3, 2**63])
def test_windows_are_whole_where_they_cross_shards(tmp_path, stride):
    def cache(seed, width, **options):
        rng = np.random.default_rng(seed)
        lengths = [width] * 300 if width else rng.integers(0, 9, 300)
        x, y = ([rng.integers(0, 99, n, dtype) for n in lengths] for dtype in ("i8", "u2"))
        return rowmap.ingest({"y": y, "x": x}, tmp_path / f"{seed}-{width}", **options)

    for width in None, 5:
        a, b = cache(0, width, shard_size=1024), cache(1, width)
        sources = [
            a,
            b.subset(slice(7, 90)),
            cache(2, width, store="parquet"),
            a.subset([9, 2, 5] * 9),
        ]
        parts = [it.windows(["x", "y"], 13, stride) for it in sources]
        rows = rowmap.ingest(dict(parts[1][:]), tmp_path / f"rows-{width}")
        parts += [parts[0].subset(np.arange(len(parts[0]))[::-2]), rows]
        assert_gathers_as_its_parts(parts)
        assert_gathers_as_its_parts([rows, *parts])


@pytest.mark.parametrize("windows", [False, True], ids=["rows", "windows"])
def test_damage_is_found_however_much_around_it_has_been_read(tmp_path, windows):
    values = np.arange(2 * 64 * 512).reshape(2, 64, 512)
    for name, rows in zip("ab", values, strict=True):
        rowmap.ingest({"x": rows}, tmp_path / name)
    (shard,) = (tmp_path / "b").rglob("*.arrow")
    stored = bytearray(shard.read_bytes())
    stored[stored.index(values[1, 30].tobytes()) + 2048] ^= 1
    shard.chmod(0o644)
    shard.write_bytes(stored)
    parts = [rowmap.open(tmp_path / name) for name in "ab"]
    joined = rowmap.concat(it.windows("x", 512) if windows else it for it in parts)
    for _ in range(3):
        refused = []
        for row, expected in enumerate(values.reshape(128, 512)):
            try:
                assert (joined.take([0, row])["x"][1] == expected).all()
            except rowmap.CorruptError as error:
                assert shard.name in str(error)
                refused.append(row)
        assert 64 + 30 in refused and len(refused) < 32
