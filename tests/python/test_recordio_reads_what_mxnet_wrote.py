"""RecordIO: files that MXNet writes, and damaged ones."""

import gzip
import os
import pickle
import random
import shutil
import struct
import subprocess

import numpy as np
import pytest
from image_sources import (
    MAGIC,
    column,
    frames,
    ingest,
    payload,
    picture,
    skipped,
    write_files,
    write_rec,
)

import rowmap

IMAGES = [picture(seed) for seed in range(6)]
PLAIN = [payload(at, image, at) for at, image in enumerate(IMAGES)]
BOXES = [[1, 0.125, 0.25, 0.5, 0.75], [0, 0, 0, 1, 1]]


def with_magic(repeats):
    """A PGM image whose pixels spell the magic number, at aligned and unaligned places."""
    body = (MAGIC * repeats + b"ab" + MAGIC + b"cd" + MAGIC).rjust(64, b"\1")
    return b"P5\n8  8\n255\n" + body


RECORDS = {
    "split": [(at, 100 + at, with_magic(at)) for at in range(4)],
    "multi": [([at, 0.5, -2], at, image) for at, image in enumerate(IMAGES)],
    "boxes": [([4, 5, 9, 6, *sum(BOXES[:at], [])], at, IMAGES[at]) for at in range(3)],
    "faces": [
        *(([at // 3, 1], at + 1, image) for at, image in enumerate(IMAGES)),
        ([7, 9], 0, b""),
        ([1, 4], 7, b""),
        ([4, 7], 8, b""),
    ],
}

WRITER = """
import pickle, runpy, sys
import mxnet as mx

for name, records in pickle.load(open("records.pickle", "rb")).items():
    out = mx.recordio.MXIndexedRecordIO(name + ".idx", name + ".rec", "w")
    for label, key, image in records:
        out.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, label, key, 0), image))
    out.close()
for flags in (["--list", "--recursive"], ["--pass-through"]):
    sys.argv = ["im2rec", "pets", "images", *flags]
    runpy.run_path(mx.__path__[0] + "/tools/im2rec.py", run_name="__main__")
"""


@pytest.fixture(scope="module")
def by_mxnet(tmp_path_factory):
    """A folder of files that MXNet's own writer and its im2rec have made."""
    if "ROWMAP_MXNET_PYTHON" not in os.environ:
        pytest.skip("ROWMAP_MXNET_PYTHON is not set")
    folder = tmp_path_factory.mktemp("mxnet")
    write_files(folder, {f"images/{'ab'[at % 2]}/{at} x.png": it for at, it in enumerate(IMAGES)})
    (folder / "records.pickle").write_bytes(pickle.dumps(RECORDS))
    subprocess.run([os.environ["ROWMAP_MXNET_PYTHON"], "-c", WRITER], cwd=folder, check=True)
    return folder


@pytest.fixture(params=["mxnet", "mxnet without its index", "by the description"])
def written(request, tmp_path):
    def path(name):
        if request.param == "by the description":
            records = [payload(label, image, key) for label, key, image in RECORDS[name]]
            write_rec(tmp_path / "a.rec", records)
            return tmp_path / "a.rec"
        theirs = request.getfixturevalue("by_mxnet") / f"{name}.rec"
        return theirs if request.param == "mxnet" else shutil.copy(theirs, tmp_path)

    return path


def test_this_files_writer_agrees_with_mxnets(by_mxnet):
    for name, records in RECORDS.items():
        ours = b"".join(frames(payload(label, image, key)) for label, key, image in records)
        assert ours == (by_mxnet / f"{name}.rec").read_bytes()
    assert len(frames(with_magic(2))) > 8 + len(with_magic(2))


def test_parts_are_joined_with_the_magic_between_them(written, tmp_path):
    ds, warned = ingest(written("split"), tmp_path / "cache", keep="id")
    rows = zip(*(column(ds, name) for name in ("label", "id", "data")), strict=True)
    assert (list(rows), warned) == (RECORDS["split"], "") and ds["label"].dtype == np.int64


def test_every_label_is_kept(written, tmp_path):
    ds, _ = ingest(written("multi"), tmp_path / "cache")
    assert column(ds, "label") == [[at, 0.5, -2] for at in range(6)]
    assert ds["label"].dtype == np.float32 and column(ds, "data") == IMAGES


def test_detection_labels_are_ragged_boxes(written, tmp_path):
    ds, _ = ingest(written("boxes"), tmp_path / "cache")
    assert (ds["label"].kind, column(ds, "label")) == ("ragged", [[], BOXES[:1], BOXES])
    assert column(ds, "label_header") == [[9, 6]] * 3


def test_insightfaces_header_and_identities_are_not_rows(written, tmp_path):
    path = written("faces")
    ds, warned = ingest(path, tmp_path / "cache")
    assert (column(ds, "data"), column(ds, "label")) == (IMAGES, [0, 0, 0, 1, 1, 1])
    assert "2 identity records" in warned and "header says" not in warned
    np.save(tmp_path / "y.npy", np.arange(6))
    joined, _ = ingest(path, tmp_path / "joined", labels=tmp_path / "y.npy", shard_size=300)
    assert column(joined, "label") == list(range(6))


def test_im2recs_list_and_records_give_the_same_rows(by_mxnet, tmp_path):
    listed, _ = ingest(by_mxnet / "pets.lst", tmp_path / "a", root=by_mxnet / "images", keep="id")
    packed, _ = ingest(by_mxnet / "pets.rec", tmp_path / "b", keep="id")
    assert list(listed) == list(packed)
    pairs = zip(column(packed, "data"), column(packed, "label"), strict=True)
    assert dict(pairs) == {image: at % 2 for at, image in enumerate(IMAGES)}


def test_a_real_file(corpus, tmp_path):
    path = corpus / "recordio/characters/val.rec"
    ds, _ = ingest(path, tmp_path / "cache", keep="id")
    again = b"".join(frames(payload(row["label"], row["data"], row["id"])) for row in ds)
    assert len(ds) == 392 and again == path.read_bytes()
    assert ingest(path, tmp_path / "tensor", shape=(1, 28, 28))[0]["data"].shape == (392, 1, 28, 28)


def test_records_are_found_among_their_companions_and_compressed(tmp_path):
    folder = write_files(tmp_path / "in", {"property": b"6,112,112", "a.lst": b"0\t0\tx.png\n"})
    write_rec(folder / "a.rec", PLAIN, index=True)
    (tmp_path / "a.rec.gz").write_bytes(gzip.compress((folder / "a.rec").read_bytes()))
    both = [folder / "a.idx", folder / "a.rec"]
    for at, source in enumerate([folder, both, tmp_path / "a.rec.gz"]):
        assert column(ingest(source, tmp_path / f"cache{at}")[0], "data") == IMAGES
    with pytest.raises(rowmap.Error, match=r"give its \.rec file"):
        ingest(folder / "a.idx", tmp_path / "cache")


def test_appending_a_folder_adds_only_its_new_records(tmp_path):
    (tmp_path / "in").mkdir()
    write_rec(tmp_path / "in/a.rec", PLAIN[:2], index=True)
    ingest(tmp_path / "in/a.rec", tmp_path / "cache")
    write_rec(tmp_path / "in/b.rec", PLAIN[2:], index=True)
    assert column(ingest(tmp_path / "in", tmp_path / "cache", append=True)[0], "data") == IMAGES


def test_a_large_file_is_cut_the_same_way_at_any_thread_count(tmp_path):
    write_rec(tmp_path / "a.rec", [payload(at, with_magic(at % 4)) for at in range(300)])
    shards = []
    for threads in (1, 3):
        ds, _ = ingest(
            tmp_path / "a.rec", tmp_path / f"{threads}", shard_size=4096, threads=threads
        )
        assert column(ds, "label") == list(range(300))
        shards.append(sorted(path.name for path in ds.path.rglob("*.arrow")))
    assert shards[0] == shards[1] and len(shards[0]) > 5


def test_labels_that_f32_has_rounded_get_a_warning_and_a_way_out(tmp_path):
    write_rec(tmp_path / "a.rec", [payload(25130987, IMAGES[0])])
    ds, warned = ingest(tmp_path / "a.rec", tmp_path / "cache")
    assert column(ds, "label") == [25130988] and "rounds whole numbers" in warned
    (tmp_path / "a.lst").write_text("0\t25130987\tgone.png\n")
    ds, warned = ingest(tmp_path / "a.rec", tmp_path / "cache", labels=tmp_path / "a.lst")
    assert (column(ds, "label"), warned) == ([25130987], "")


def test_counts_of_labels_that_differ_are_ragged_unless_a_shape_is_given(tmp_path):
    write_rec(tmp_path / "a.rec", [payload([1, 2], IMAGES[0]), payload([3], IMAGES[1])])
    ds, warned = ingest(tmp_path / "a.rec", tmp_path / "cache")
    assert column(ds, "label") == [[1, 2], [3]] and "1 to 2 labels" in warned
    with pytest.raises(rowmap.Error, match="record 1: it has 1 label,"):
        ingest(tmp_path / "a.rec", tmp_path / "cache", label_shape=2)


def test_like_keeps_the_type_of_labels(tmp_path):
    for name, label in [("train", 0.5), ("test", 2)]:
        write_rec(tmp_path / f"{name}.rec", [payload(label, IMAGES[0])])
        ingest(tmp_path / f"{name}.rec", tmp_path / name)
    ds, _ = ingest(tmp_path / "test.rec", tmp_path / "a", like=tmp_path / "train")
    assert ds["label"].dtype == np.float32
    with pytest.raises(rowmap.Error, match=r"0\.5 does not fit i64"):
        ingest(tmp_path / "train.rec", tmp_path / "b", like=tmp_path / "test")


def head(flag, length):
    return MAGIC + struct.pack("<I", flag << 29 | length)


DAMAGE = {
    "magic": (lambda it: b"\0" + it[1:], "no RecordIO frame begins at byte"),
    "flag": (lambda it: head(5, 4) + it[8:], "no RecordIO frame"),
    "lost bytes": (lambda it: it[3:], "no RecordIO frame"),
    "length": (lambda it: head(0, (1 << 29) - 1) + it[8:], "cut short"),
    "no last part": (lambda it: head(1, 4) + b"abcd", "lacks its last part"),
    "no first part": (lambda it: head(3, 4) + b"abcd", "lacks its first part"),
    "no header": (lambda it: frames(b"hello"), "not an image record"),
    "count": (lambda it: it[:8] + b"\xff" * 4 + it[12:], "not an image record"),
    "no image": (lambda it: frames(payload([1, 2], b"", 5)), "no image"),
    "text": (lambda it: frames(payload(0.5, b"hello" * 20)), "not a JPEG"),
    "half an image": (lambda it: frames(PLAIN[2][:120]), "cut short"),
}


@pytest.mark.parametrize("shard_size", [None, 300])
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_record_is_named_and_costs_only_itself(tmp_path, kind, shard_size):
    records = [frames(it) for it in PLAIN]
    records[2] = DAMAGE[kind][0](records[2])
    (tmp_path / "a.rec").write_bytes(b"".join(records))
    with pytest.raises(rowmap.Error, match=rf"a\.rec, record 2: .*{DAMAGE[kind][1]}"):
        ingest(tmp_path / "a.rec", tmp_path / "cache", shard_size=shard_size)
    ds, _ = ingest(tmp_path / "a.rec", tmp_path / "cache", on_error="skip", shard_size=shard_size)
    assert column(ds, "label") == [0, 1, 3, 4, 5] and [it["record"] for it in skipped(ds)] == [2]


def test_a_length_that_swallows_the_next_record_is_noticed(tmp_path):
    both = frames(PLAIN[0])[8:] + frames(PLAIN[1])
    (tmp_path / "a.rec").write_bytes(head(0, len(both)) + both)
    with pytest.raises(rowmap.Error, match=r"record 0: .*wrong length"):
        ingest(tmp_path / "a.rec", tmp_path / "cache")


def test_a_cut_is_noticed_anywhere_and_between_records_by_the_index(tmp_path):
    offsets = write_rec(tmp_path / "a.rec", PLAIN[:2], index=True)
    whole = (tmp_path / "a.rec").read_bytes()
    for length in [*range(offsets[1], offsets[1] + 40), len(whole) - 1]:
        (tmp_path / "a.rec").write_bytes(whole[:length])
        with pytest.raises(rowmap.Error, match="cut short"):
            ingest(tmp_path / "a.rec", tmp_path / "cache")


def test_an_index_is_checked_but_never_changes_the_rows(tmp_path):
    offsets = write_rec(tmp_path / "a.rec", PLAIN)
    (tmp_path / "a.idx").write_text(f"90\t{offsets[3]}\r\n\r\nkey\t{offsets[1]}")
    ds, warned = ingest(tmp_path / "a.rec", tmp_path / "cache")
    assert column(ds, "data") == IMAGES and "lacks 4 of the records" in warned
    for text, said in [("0\t0\n1\t12\n", "do not belong together"), ("0\t0\n1;2\n", "expected")]:
        (tmp_path / "a.idx").write_text(text)
        with pytest.raises(rowmap.Error, match=rf"a\.idx, line 2: .*{said}"):
            ingest(tmp_path / "a.rec", tmp_path / "cache")


def test_random_damage_gives_the_same_rows_however_the_file_is_cut(tmp_path):
    whole, draw = b"".join(map(frames, PLAIN + [payload(9, with_magic(2))] * 2)), random.Random(0)
    for case in range(25):
        damaged, at = bytearray(whole), draw.randrange(len(frames(PLAIN[0])), len(whole))
        damaged[at : at + draw.randrange(9)] = draw.choice([MAGIC, head(1, 0), draw.randbytes(3)])
        (tmp_path / "a.rec").write_bytes(damaged)
        found = []
        for size in (None, 200):
            cache = tmp_path / f"{case}-{size}"
            ds, _ = ingest(tmp_path / "a.rec", cache, on_error="skip", shard_size=size)
            found.append((column(ds, "data"), skipped(ds)))
        assert found[0] == found[1] and len(found[0][0]) >= 5
