"""A Megatron index gives its documents, and checks the type of a .bin read as raw tokens."""

import itertools
import struct

import numpy as np
import pytest
from provenance import forget
from tables import columns_of

import rowmap

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")

#: Each document is a list of sequences.
DOCUMENTS = [[list(range(s, s + n % 7)) for s in range(n % 4)] for n in range(200)]
SEQUENCES = list(itertools.chain(*DOCUMENTS))
ROWS = [list(itertools.chain(*document)) for document in DOCUMENTS]


def save(prefix, documents=DOCUMENTS, dtype="u2", code=8, layout="megatron", listed=None):
    sequences = list(itertools.chain(*documents))
    lengths = np.array([len(it) for it in sequences], "<i4")
    offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    starts = np.cumsum([0, *map(len, documents)], dtype="<i8")[:listed]
    parts = [b"MMIDIDX\0\0", struct.pack("<QBQ", 1, code, len(sequences))]
    if layout == "fairseq":
        parts += [lengths, offsets]
    else:
        parts += [struct.pack("<Q", len(starts)), lengths, offsets, starts]
        parts += [bytes(len(sequences) if layout == "multimodal" else 0)]
    np.array(list(itertools.chain(*sequences)), dtype).tofile(prefix.with_suffix(".bin"))
    prefix.with_suffix(".idx").write_bytes(b"".join(map(bytes, parts)))
    return prefix.with_suffix(".idx")


@pytest.mark.parametrize(
    "code, dtype",
    [*enumerate(["u1", "i1", "i2", "i4", "i8", "f8", "f4", "u2", "u4"], 1), (6, "f4"), (7, "f8")],
)
def test_each_document_is_a_row_of_its_type(tmp_path, cache, code, dtype):
    ours = rowmap.ingest(save(tmp_path / "a", dtype=dtype, code=code), cache, shard_size=1500)
    assert ours[5]["data"].dtype == dtype
    assert columns_of(ours) == {"data": ROWS}


@pytest.mark.parametrize(
    "options, rows",
    [
        ({"layout": "multimodal"}, ROWS),
        ({"layout": "fairseq"}, SEQUENCES),
        ({"listed": 1}, SEQUENCES),
    ],
)
def test_other_layouts(tmp_path, cache, options, rows):
    ours = rowmap.ingest(save(tmp_path / "a", **options), cache, shard_size=1500)
    assert columns_of(ours) == {"data": rows}


def test_sequences_after_the_last_document_are_not_lost(tmp_path, cache):
    with pytest.warns(rowmap.RowmapWarning, match="last 3 sequences"):
        ours = rowmap.ingest(save(tmp_path / "a", listed=-1), cache)
    assert columns_of(ours) == {"data": ROWS[:-1] + DOCUMENTS[-1]}


def test_a_folder_of_pairs_is_read_appended_to_and_repaired(tmp_path, cache, cli):
    (folder := tmp_path / "corpus").mkdir()
    for n in range(10):
        save(folder / f"part{n}", [[[n]]])
    rowmap.ingest(folder, cache)
    save(folder / "rest", [[[10]]], "i4", 4)
    with pytest.warns(rowmap.RowmapWarning, match="already holds"):
        rowmap.ingest(folder, cache, append=True)
    next(cache.glob("shards/*")).unlink()
    cli("repair", cache)
    assert columns_of(rowmap.open(cache)) == {"data": [[n] for n in range(11)]}


@pytest.mark.parametrize("source", ["corpus", "corpus/*"])
def test_the_sample_orders_of_a_training_run_are_passed_over(tmp_path, cache, source):
    (tmp_path / "corpus").mkdir()
    save(tmp_path / "corpus/a")
    for kind in "doc", "sample", "shuffle":
        np.save(tmp_path / f"corpus/a_train_indexmap_9ns_64sl_1s_{kind}_idx.npy", np.arange(3))
    with pytest.warns(rowmap.RowmapWarning, match="passed over.*indexmap"):
        assert columns_of(rowmap.ingest(tmp_path / source, cache)) == {"data": ROWS}


def test_a_change_to_the_tokens_alone_is_ingested(tmp_path, cache):
    rowmap.ingest(index := save(tmp_path / "a", [[[1, 2]]]), cache)
    assert rowmap.open(cache).info().status == "fresh"
    np.uint16([3, 4]).tofile(tmp_path / "a.bin")
    assert columns_of(rowmap.ingest(index, cache)) == {"data": [[3, 4]]}


def test_a_token_that_does_not_fit_the_dtype_is_a_bad_row(tmp_path, cache):
    index = save(tmp_path / "a", [[[1]], [[2], [70_000]], [[3, 4]]], "i4", 4)
    with pytest.raises(rowmap.SourceError, match="record 1: .*--dtype"):
        rowmap.ingest(index, cache, dtype="u16")
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row"):
        ours = rowmap.ingest(index, cache, dtype="u16", on_error="skip")
    assert columns_of(ours) == {"data": [[1], [3, 4]]}


@pytest.mark.parametrize(
    "suffix, edit, problem",
    [
        (".bin", lambda it: it[:-2], "a.bin: .*cut short"),
        (".bin", lambda it: it + b"\0\0", "do not belong together"),
        (".idx", lambda it: it[:-8], "cut short"),
        (".idx", lambda it: it[:18] + b"\xff" * 8 + it[26:], "cut short"),
        (".idx", lambda it: it[:34] + b"\x09" + it[35:], "disagree"),
        (".idx", lambda it: it[:-16] + bytes(8) + it[-8:], "out of order"),
        (".idx", lambda _: b"TNTIDX\0\0" + struct.pack("<2Q", 1, 8), "--format tokens --dtype u16"),
    ],
)
def test_a_damaged_pair_is_refused(tmp_path, cache, suffix, edit, problem):
    path = (index := save(tmp_path / "a")).with_suffix(suffix)
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(rowmap.SourceError, match=problem):
        rowmap.ingest(index, cache)


def test_an_index_beside_raw_tokens_only_checks_their_type(tmp_path, cache):
    tokens = save(tmp_path / "a", dtype="i4", code=4).with_suffix(".bin")
    with pytest.raises(rowmap.SourceError, match="give that .idx file.*--format tokens"):
        rowmap.ingest(tokens, cache)
    for options in [{}, {"dtype": "u16"}]:
        with pytest.raises(rowmap.UsageError, match="give --dtype i32"):
            rowmap.ingest(tokens, cache, format="tokens", **options)
    ours = rowmap.ingest(tokens, cache, format="tokens", dtype="i32")
    assert ours[:]["data"].tolist() == list(itertools.chain(*ROWS))


@pytest.mark.parametrize("dtype, status", [("i32", "fresh"), ("u32", "fresh"), ("u16", "stale")])
def test_release_1_is_corrected_where_it_took_the_wrong_type(tmp_path, cache, dtype, status):
    hidden = (index := save(tmp_path / "a", dtype="i4", code=4)).rename(tmp_path / "hidden")
    rowmap.ingest(tmp_path / "a.bin", cache, format="tokens", dtype=dtype)
    hidden.rename(index)
    forget(cache, "rules")
    assert rowmap.open(cache).info().status == status
