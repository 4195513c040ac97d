"""A very wide row takes a few times its size in Parquet and CSV, and `head` reads its start."""

import json

import capped
import every_kind
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import rowmap

#: Past the number of elements at which pages begin to end within a row.
WIDE = 2**20 + 2**17 + 6


def numbers(shape, dtype, values=200):
    return np.random.default_rng(0).integers(0, values, shape).astype(dtype)


def with_holes(wide, short):
    return [None, short[:0], short, wide, None, short[:0], None]


WIDE_COLUMNS = {
    "u8": lambda: numbers((2, WIDE), "u1"),
    "i16, past its dictionary": lambda: numbers((1, WIDE), "i2", 60_000),
    "u32": lambda: ~numbers((1, WIDE), "u4"),
    "u64": lambda: ~numbers((1, WIDE), "u8"),
    "f16": lambda: numbers((1, WIDE), "f2"),
    "f32": lambda: numbers((1, WIDE // 2, 2), "f4", 10**6),
    "f64": lambda: numbers((1, WIDE), "f8"),
    "bool": lambda: numbers((1, WIDE), "?", 2),
    "tensor with nulls": lambda: [None, numbers(WIDE, "u1"), None, numbers(WIDE, "u1") + 1],
    "ragged": lambda: with_holes(numbers(WIDE, "u2"), numbers(3, "u2")),
    "ragged items": lambda: with_holes(numbers((WIDE // 3, 3), "i1"), numbers((2, 3), "i1")),
    "sparse": lambda: scipy.sparse.csr_array(
        (numbers(WIDE, "f4") + 1, np.arange(WIDE), [0, 0, 2, WIDE, WIDE]), (4, WIDE)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", WIDE_COLUMNS)
def test_pages_that_end_within_a_row_hold_the_same_rows(tmp_path, kind):
    values = WIDE_COLUMNS[kind]()
    rows = {"x": values, "n": np.arange(values.shape[0] if kind == "sparse" else len(values))}
    aligned = rowmap.ingest(rows, tmp_path / "aligned")
    stored = rowmap.ingest(rows, tmp_path / "stored", store="parquet")
    aligned.export(tmp_path / "out.parquet")
    again = rowmap.ingest(tmp_path / "out.parquet", tmp_path / "again")
    assert rowmap.checksum(stored) == rowmap.checksum(aligned) == rowmap.checksum(again)
    expected = every_kind.plain(aligned[:])
    for file in [tmp_path / "out.parquet", *(tmp_path / "stored").glob("shards/*")]:
        assert pq.read_table(file).to_pydict() == expected


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_another_writers_long_lists_ingest_as_they_do_from_arrow(tmp_path, version):
    long = numbers(2**19 + 1, "i2").tolist()
    pairs = numbers((2**18, 2), "i1").tolist()
    table = pa.table(
        {
            "list": pa.array([long, None, [], long[:-1], [1], long], pa.list_(pa.int16())),
            "n": range(6),
            "pairs": pa.array([pairs, pairs, [], [], None, pairs], pa.list_(pa.list_(pa.int8()))),
            "holes": pa.array([[None, *long, None], [None]] * 3, pa.large_list(pa.float32())),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2, data_page_version=version)
    read = rowmap.ingest(tmp_path / "a.parquet", tmp_path / "read")
    assert rowmap.checksum(read) == rowmap.checksum(rowmap.ingest(table, tmp_path / "given"))


@pytest.mark.slow
@pytest.mark.parametrize("row", ["[wide]", "[wide[:1], wide]", "[None, wide]"])
def test_parquet_takes_a_few_times_a_row(tmp_path, row):
    before = f"""
        wide = np.ones(20_000_000, "u1")
        ds = rowmap.ingest({{"x": {row}}}, "aligned")
    """
    code = """
        ds.export("out.parquet")
        stored = rowmap.ingest("out.parquet", "stored", store="parquet", threads=1)
        assert len(stored[-1]["x"]) == len(wide)
    """
    capped.run(code, 150, tmp_path, before)


@pytest.mark.slow
def test_csv_takes_a_few_times_a_row(tmp_path):
    before = 'ds = rowmap.ingest({"x": np.ones((1, 2_000_000), "u1")}, "cache")'
    capped.run('ds.export("out.csv")', 20, tmp_path, before)
    assert (tmp_path / "out.csv").read_text().endswith(",x_1999999\n" + "1," * 1_999_999 + "1\n")


def test_repair_makes_a_wide_shard_again(tmp_path, cache):
    np.save(tmp_path / "x.npy", np.ones((1, WIDE), "u1"))
    rowmap.ingest(tmp_path / "x.npy", cache, store="parquet")
    next(cache.glob("shards/*")).unlink()
    assert rowmap.repair(cache).shards_rebuilt == 1
    assert_array_equal(rowmap.open(cache)[0]["data"], 1)


@pytest.mark.parametrize("command", ["head", "sample"])
def test_a_table_of_rows_reads_only_what_it_shows(cache, cli, command):
    size = 2**20
    rows = {
        "x": np.ones((1, size // 4, 2, 2), "u1"),
        "text": ["a" + "é" * size],
        "blob": [b"\1" * size],
        "words": rowmap.Ragged(np.ones(size, "u1"), np.array([0, size])),
    }
    rowmap.ingest(rows, cache)
    # The middle of each value is damaged.
    shard = next(cache.glob("shards/*"))
    data = bytearray(shard.read_bytes())
    for at in 0.5, 2, 3.5, 4.5:
        data[int(at * size)] ^= 0xFF
    shard.write_bytes(data)
    line = cli(command, cache).stdout.splitlines()[1]
    assert [cell.strip() for cell in line.split("  ") if cell] == [
        "0",
        str([[[1, 1], [1, 1]]] * 9)[:60] + "…",
        "a" + "é" * 59 + "…",
        f"<{size} bytes>",
        str([1] * 60)[:60] + "…",
    ]
    cli(command, cache, "--json", status=1)


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_a_table_abridges_what_json_shows_whole(cache, cli, store):
    ds = every_kind.ingest(cache, 30, store=store)
    whole = [json.loads(it) for it in cli("head", cache, "-n", 99, "--json").stdout.splitlines()]
    lines = cli("head", cache, "-n", 99).stdout.splitlines()
    assert lines[0].split() == ["row", *ds.columns]
    for row, (values, line) in enumerate(zip(whole, lines[1:], strict=True)):
        assert_array_equal(np.array(values["data"], "f4"), ds[row]["data"])
        assert bytes.fromhex(values["blob"]) == ds[row]["blob"]
        for name in "pixels", "wide", "flag", "mask", "count", "pair", "tokens":
            assert f" {json.dumps(values[name])} " in line
        assert json.dumps(values["bag"], separators=(", ", ":"))[:14] in line
        assert line.endswith(f"{values['label']} ({ds.classes[values['label']]})")


def test_a_long_table_has_one_header(cache, cli):
    rowmap.ingest({"x": np.arange(10_002)}, cache)
    lines = [line.split() for line in cli("head", cache, "-n", 10**18).stdout.splitlines()]
    assert lines == [["row", "x"], *([str(row)] * 2 for row in range(10_002))]
