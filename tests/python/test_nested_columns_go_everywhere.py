"""Every view, loader, export and command takes a nested column, or says why it cannot."""

import csv
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import spec_reader
from nested_rows import chats, every_type, exactly, write_lines

import rowmap
import rowmap.transforms as T

ROWS = chats(1000)
MESSAGES = [row["messages"] for row in ROWS]


@pytest.fixture(scope="module", params=["arrow", "parquet"])
def ds(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    path = write_lines(folder / "chats.jsonl", ROWS)
    return rowmap.ingest(path, folder / "cache", store=request.param, shard_size=150_000)


def assert_rows(batch):
    assert type(batch["messages"]) is list
    assert exactly(batch["messages"]) == exactly(MESSAGES[row] for row in batch["id"].tolist())


def test_views(ds):
    mixed = rowmap.mix([ds.subset(range(50)), ds.subset([9, 999])], [1, 1])
    for view in ds, mixed, rowmap.concat(mixed, ds), ds.split([0.1, 0.9])[0], ds.subset([]):
        assert_rows(view[:])
        assert_rows(pickle.loads(pickle.dumps(view))[::7])
    assert np.asarray(ds["messages"]).shape == (1000,)


def test_datasets_with_other_keys_join(ds, tmp_path):
    rows = [{"id": 0, "messages": [{"role": "system", "content": "x", "name": "n"}]}] * 2
    other = rowmap.ingest(write_lines(tmp_path / "a.jsonl", rows), tmp_path / "other")
    joined = rowmap.concat(other, ds.subset(range(40)))
    joined.export(tmp_path / "out.arrow")
    assert exactly(rowmap.ingest(tmp_path / "out.arrow", tmp_path / "again")) == exactly(joined)
    words = write_lines(tmp_path / "b.jsonl", [{"id": 0, "messages": ["a"]}] * 2)
    with pytest.raises(rowmap.MismatchError, match='type of column "messages"'):
        rowmap.concat(ds, rowmap.ingest(words, tmp_path / "words"))


@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_loaders(ds, shuffle):
    batches = list(ds.loader(128, shuffle=shuffle, last="pad"))
    for batch in batches:
        assert_rows(batch)
    assert len(batches[-1]["messages"]) == 128 and batches[-1].pad == 24
    assert_rows(pickle.loads(pickle.dumps(batches[0])))


def test_filler_for_a_bad_row_brings_its_own_nested_row(ds):
    loader = ds.loader(64, transforms={"id": T.OneHot(40)}, on_error="pad")
    batch = next(iter(loader))
    assert batch.pad == 24 and batch["messages"] == [MESSAGES[row] for row in batch.indices]


def test_torch(ds):
    torch = pytest.importorskip("torch")
    from torch.utils import _pytree, data

    import rowmap.torch

    batch = next(iter(rowmap.torch.Loader(ds, 32, shuffle=True)))
    assert_rows(batch.to(torch.int32))
    assert_rows(_pytree.tree_map(lambda leaf: leaf, batch))
    batch["own"] = [{"turns": ["text", (torch.ones(1),)]}]
    assert batch.to(torch.float16)["own"][0]["turns"][1][0].dtype == torch.float16
    rows = rowmap.torch.Dataset(ds.subset([row for row in range(200) if MESSAGES[row]]))
    for source in rows, data.ConcatDataset([rows, rows]):
        assert_rows(next(iter(data.DataLoader(source, 16, shuffle=True))))


def test_ray_data_gets_arrow_arrays(tmp_path):
    pytest.importorskip("ray.data")
    from rowmap._ray_data import _arrow_table

    table = every_type(50)
    assert _arrow_table(rowmap.ingest(table, tmp_path / "cache")).to_pylist() == table.to_pylist()


def test_what_needs_numbers_refuses_by_name(ds):
    for call in [
        lambda: ds.windows("messages", 4),
        lambda: ds.loader(2, transforms={"messages": T.Flatten()}),
        lambda: ds.loader(2, transforms={"messages": T.Decode()}),
        lambda: ds.loader(2, balance="messages"),
        lambda: ds.split([0.5, 0.5], stratify="messages"),
        lambda: ds["messages"] == 1,
        lambda: rowmap.eval(rowmap.metrics.Accuracy(), ds["messages"], ds["id"]),
    ]:
        with pytest.raises(rowmap.Error, match="messages.*nested"):
            call()


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow"])
def test_a_table_holds_the_rows_and_gives_the_same_column_back(ds, tmp_path, name):
    ds.export(tmp_path / name)
    again = rowmap.ingest(tmp_path / name, tmp_path / "again")
    assert again.checksum() == ds.checksum()
    assert again["messages"].nested_type == ds["messages"].nested_type
    table = every_type(300)
    rowmap.ingest(table, tmp_path / "typed").subset(range(299, -1, -1)).export(tmp_path / name)
    read = pq.read_table if name.endswith("parquet") else lambda it: pa.ipc.open_file(it).read_all()
    assert read(tmp_path / name).to_pylist() == table.to_pylist()[::-1]


def test_csv_and_npz_hold_json(ds, tmp_path):
    ds.export(tmp_path / "out.csv")
    ds.export(tmp_path / "out.npz")
    with open(tmp_path / "out.csv", newline="", encoding="utf-8") as file:
        fields = [row["messages"] for row in csv.DictReader(file)]
    for texts in fields, np.load(tmp_path / "out.npz")["messages"]:
        assert exactly(json.loads(text or "null") for text in texts) == exactly(MESSAGES)


def test_a_cache_or_a_view_is_a_source(ds, tmp_path):
    for store in "arrow", "parquet":
        assert rowmap.ingest(ds.path, tmp_path / store, store=store).checksum() == ds.checksum()
        blocks = [it.loader(64, shuffle="block") for it in (ds, rowmap.open(tmp_path / store))]
        assert blocks[0].rows_at(3).tolist() == blocks[1].rows_at(3).tolist()
    view = ds.subset(range(5, 900, 3))
    assert exactly(rowmap.ingest(view, tmp_path / "view")) == exactly(view)


def test_commands(ds, cli):
    assert "messages: nested [{role: text, content: text" in cli("info", ds.path).stdout
    assert json.loads(cli("info", ds.path, "--json").stdout)["columns"][1]["kind"] == "nested"
    assert '[{"role":"' in cli("head", ds.path).stdout
    shown = map(json.loads, cli("sample", ds.path, "-n", 40, "--json").stdout.splitlines())
    assert exactly(shown) == exactly(ROWS[row] for row in ds.sample(40).indices)
    stats = ds.stats("messages")
    assert stats.null_rows.count == MESSAGES.count(None)
    assert stats.blank_rows.count == MESSAGES.count([])
    cli("stats", ds.path)
    cli("verify", ds.path)


def test_the_command_prints_strict_json_and_no_escape_codes(read, cli):
    ds = read('{"x": [{"s": "\\u001b[2J\\u009b", "f": NaN}, {"s": "", "f": -Infinity}]}\n' * 2)
    for flags in [], ["--json"]:
        shown = cli("head", ds.path, *flags).stdout
        assert "\x1b" not in shown and "\x9b" not in shown
    expected = [{"s": "\x1b[2J\x9b", "f": None}, {"s": "", "f": "-inf"}]
    assert json.loads(shown.splitlines()[0]) == {"x": expected}


def test_the_names_in_a_type_cannot_drive_a_terminal(cache, cli):
    kind = pa.list_(pa.struct({"\x1b[2J": pa.string(), "at": pa.timestamp("ms", "\x1b[2J")}))
    ds = rowmap.ingest(pa.table({"x": pa.array([[]], kind)}), cache)
    for shown in cli("stats", cache).stdout, cli("info", cache).stdout, repr(ds), repr(ds["x"]):
        assert "\x1b" not in shown and shown.count("[2J") == 2


def test_a_time_zone_that_python_lacks_is_an_error_of_ours(cache):
    kind = pa.list_(pa.struct({"name": pa.string(), "at": pa.timestamp("ms", "Europe")}))
    ds = rowmap.ingest(pa.table({"x": pa.array([[{"at": 1}]], kind)}), cache)
    with pytest.raises(rowmap.UsageError, match="cannot hold the timestamp"):
        ds[0]


def test_a_contact_sheet_shows_a_nested_label_as_json(tmp_path):
    sheets = []
    for number, label in enumerate([["cat"], '["cat"]']):
        rows = {"data": np.zeros((1, 32, 32), "u1"), "label": [label]}
        rowmap.ingest(rows, tmp_path / str(number)).contact_sheet(tmp_path / "sheet.png")
        sheets.append((tmp_path / "sheet.png").read_bytes())
    assert sheets[0] == sheets[1]


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_damage_never_gives_a_wrong_row_and_is_repaired(tmp_path, cache, store):
    rowmap.ingest(write_lines(tmp_path / "a.jsonl", ROWS[:600]), cache, store=store, drop="id")
    (shard,) = (cache / "shards").iterdir()
    good, noticed = shard.read_bytes(), 0
    for at in range(0, len(good), len(good) // 12):
        shard.write_bytes(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
        with pytest.raises(rowmap.CorruptError):
            rowmap.open(cache).verify()
        try:
            assert rowmap.open(cache)[:]["messages"] == MESSAGES[:600]
        except rowmap.CorruptError as error:
            noticed += "messages" in str(error)
    assert noticed > 8
    rowmap.repair(cache)
    assert shard.read_bytes() == good


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_unchecked_damage_gives_rows_or_an_error(cache, store):
    rowmap.ingest(every_type(40).select(["deep", "counts"]), cache, store=store)
    (shard,) = (cache / "shards").iterdir()
    good, refused = shard.read_bytes(), 0
    for at in range(0, len(good), 59):
        shard.write_bytes(good[:at] + b"\xf0" + good[at + 1 :])
        try:
            rowmap.open(cache, verify=False)[:]
        except rowmap.CorruptError:
            refused += 1
    assert refused > 10


def test_the_spec_is_enough_to_read_and_digest_them(tmp_path):
    path = write_lines(tmp_path / "chats.jsonl", chats(1100))
    for name, source in ("json", path), ("typed", every_type(90)):
        ds = rowmap.ingest(source, tmp_path / name, shard_size=50_000)
        assert spec_reader.read_index(ds.path)["features"]["read"] == ["nested"]
        table = spec_reader.read(ds.path)
        for column in (it for it in ds.columns.values() if it.kind == "nested"):
            rows = table[column.name]
            assert spec_reader.nested_digest(rows) == ds.checksum().columns[column.name]
            if column.name != "leaves":
                assert rows == list(column)
    plain = rowmap.ingest(path, tmp_path / "plain", drop="messages")
    assert spec_reader.read_index(plain.path)["features"]["read"] == []
