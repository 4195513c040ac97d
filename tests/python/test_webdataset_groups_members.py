"""WebDataset: how members become rows, and what a damaged tar gives."""

import gzip
import random
import tarfile

import numpy as np
import pytest
from image_sources import column, ingest, picture, pixels, skipped, write_tar

import rowmap

IMAGES = [picture(seed) for seed in range(6)]


def samples(rows=range(6), prefix=""):
    pairs = [{"cls": b"%d\n" % at, "png": IMAGES[at % 6]} for at in rows]
    return [
        (f"{prefix}{at}.{field}", content)
        for at, pair in zip(rows, pairs, strict=True)
        for field, content in pair.items()
    ]


def test_real_shards(corpus, tmp_path):
    with tarfile.open(corpus / "webdataset/sample.tgz") as tar:
        members = {it.name: tar.extractfile(it).read() for it in tar}
    ds, warned = ingest(corpus / "webdataset/sample.tgz", tmp_path / "a")
    keys = column(ds, "__key__")
    assert (len(ds), warned) == (90, "") and keys == [it[:-4] for it in members][::2]
    assert column(ds, "data") == [members[f"{key}.png"] for key in keys]
    assert column(ds, "label") == [int(members[f"{key}.cls"]) for key in keys]

    ds, warned = ingest(corpus / "webdataset/compressed.tar", tmp_path / "b")
    assert column(ds, "__key__") == [f"compressed/000{at}" for at in (1, 2, 3)] and not warned
    assert gzip.decompress(ds[0]["txt.gz"]) == b"hello\n"


def test_a_brace_list_of_plain_and_gzipped_shards(tmp_path):
    for at, mode in enumerate(["w", "w:gz", "w"]):
        write_tar(tmp_path / f"s-{at + 8:02}.tar", samples([2 * at, 2 * at + 1]), mode)
    ds, _ = ingest(tmp_path / "s-{08..10}.tar", tmp_path / "cache", shape=(6, 9, 3))
    assert column(ds, "label") == list(range(6))
    assert np.array_equal(ds["data"], [pixels(image) for image in IMAGES])


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_long_names_survive_being_cut_into_spans(tmp_path, format):
    prefix = "é.d" * 30 + "/"
    path = write_tar(tmp_path / "a.tar", samples(range(40), prefix), format=format)
    ds, _ = ingest(path, tmp_path / "cache", shard_size=10_000)
    assert column(ds, "__key__") == [f"{prefix}{at}" for at in range(40)]
    assert column(ds, "label") == list(range(40)) and ds.info()["shards"] > 5


def test_tars_joined_by_cat_lose_nothing(tmp_path):
    halves = [write_tar(tmp_path / "a.tar", samples(it)).read_bytes() for it in ([0, 1], [2])]
    (tmp_path / "a.tar").write_bytes(b"".join(halves))
    assert column(ingest(tmp_path / "a.tar", tmp_path / "cache")[0], "label") == [0, 1, 2]


def test_other_members_are_columns_of_their_own(tmp_path):
    jpeg = picture(0, format="JPEG")
    members = {
        **{"a.JPG": jpeg, "a.seg.png": IMAGES[0], "a.txt": "é".encode(), "a.index": b"7"},
        **{"b.png": IMAGES[1], "b.txt": b"", "b.index": b"8", "b.npy": b"\x93\xff"},
    }
    ds, warned = ingest(write_tar(tmp_path / "a.tar", members.items()), tmp_path / "cache")
    assert list(ds) == [
        {"data": jpeg, "index": 7, "npy": None, "seg.png": IMAGES[0], "txt": "é", "__key__": "a"},
        {
            **{"data": IMAGES[1], "index": 8, "npy": b"\x93\xff", "seg.png": None},
            **{"txt": "", "__key__": "b"},
        },
    ]
    assert ds["seg.png"].image and "b.npy" in warned
    ds, _ = ingest(tmp_path / "a.tar", tmp_path / "cache", label="index", drop="npy,__key__")
    assert list(ds.columns) == ["data", "label", "seg.png", "txt"] and ds[1]["label"] == 8
    assert column(ingest(tmp_path / "a.tar", tmp_path / "b", like=ds.path)[0], "label") == [7, 8]


def test_of_a_jpeg_and_a_png_the_jpeg_is_the_image(tmp_path):
    members = [("a.png", IMAGES[0]), ("a.jpg", picture(0, format="JPEG"))]
    ds, _ = ingest(write_tar(tmp_path / "a.tar", members), tmp_path / "cache")
    assert (ds[0]["png"], ds[0]["data"]) == tuple(content for _, content in members)


@pytest.mark.parametrize(
    ("words", "labels", "classes"),
    [([b"dog\n", b"cat"], [1, 0], ["cat", "dog"]), ([b"0.5", b"2"], [0.5, 2], [])],
)
def test_labels_may_be_names_or_decimals(tmp_path, words, labels, classes):
    members = [(f"{at}.cls", word) for at, word in enumerate(words)]
    ds, _ = ingest(write_tar(tmp_path / "a.tar", members), tmp_path / "cache")
    assert (column(ds, "label"), ds.classes) == (labels, classes)


def test_a_name_is_never_a_path(tmp_path):
    link = tarfile.TarInfo("link.png")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "secret.png")
    (tmp_path / "secret.png").write_bytes(IMAGES[5])
    names = ["../up", f"{tmp_path}/absolute"]
    odd = [(link, b""), ("._x.png", b"?"), ("__meta__/x.json", b"{}"), ("LICENSE", b"?")]
    (tmp_path / "in").mkdir()
    path = write_tar(tmp_path / "in/a.tar", [*odd, *((f"{it}.png", IMAGES[0]) for it in names)])
    ds, warned = ingest(path, tmp_path / "in/cache")
    assert list(ds) == [{"data": IMAGES[0], "__key__": name} for name in names]
    assert "2 members" in warned and "link.png" in warned
    assert sorted(it.name for it in tmp_path.iterdir()) == ["in", "secret.png"]
    assert sorted(it.name for it in path.parent.iterdir()) == ["a.tar", "cache"]


BAD = {
    "extra dot": ([("x.v2.cls", b"1"), ("x.v2.png", IMAGES[0])], r"x\.v2\.png.*first dot"),
    "no label": ([("x.png", IMAGES[0])], r"no \.cls member"),
    "twice": ([("x.png", IMAGES[0]), ("x.PNG", IMAGES[0])], r"x\.png.: .*twice"),
    "word": ([("x.png", IMAGES[0]), ("x.cls", b"cat")], r'x\.cls.: .*whole number, found "cat"'),
    "no image": ([("x.png", b"hello"), ("x.cls", b"1")], r"x\.png.: .*not a JPEG"),
    "half an image": ([("x.png", IMAGES[0][:99]), ("x.cls", b"1")], r"x\.png.: .*cut short"),
    "many fields": ([(f"x.{at}.png", b"") for at in range(300)], "over 256 fields"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_sample_is_named_and_costs_only_itself(tmp_path, kind):
    path = write_tar(tmp_path / "a.tar", samples([0, 1]) + BAD[kind][0] + samples([2, 3]))
    with pytest.raises(rowmap.Error, match=rf"a\.tar, record 2, .*{BAD[kind][1]}"):
        ingest(path, tmp_path / "cache")
    ds, _ = ingest(path, tmp_path / "cache", on_error="skip")
    assert column(ds, "label") == [0, 1, 2, 3] and len(skipped(ds)) == 1
    assert list(ds.columns) == ["data", "label", "__key__"]


def test_a_cut_is_noticed_anywhere(tmp_path):
    whole = write_tar(tmp_path / "a.tar", samples([0, 1])).read_bytes()
    for length in range(256, 4097, 256):
        (tmp_path / "a.tar").write_bytes(whole[:length])
        with pytest.raises(rowmap.Error, match="cut short"):
            ingest(tmp_path / "a.tar", tmp_path / "cache")
    assert column(ingest(tmp_path / "a.tar", tmp_path / "a", on_error="skip")[0], "label") == [0]
    packed = gzip.compress(whole + bytes(1 << 17))
    for damaged, said in [(packed[:-1], "cut short"), (packed[:-8] + bytes(8), "damaged")]:
        (tmp_path / "a.tgz").write_bytes(damaged)
        with pytest.raises(rowmap.Error, match=said):
            ingest(tmp_path / "a.tgz", tmp_path / "cache", on_error="skip")


def test_reading_goes_on_after_a_damaged_header(tmp_path):
    damaged = bytearray(write_tar(tmp_path / "a.tar", samples()).read_bytes())
    damaged[2 * 2048 + 1024] ^= 1
    (tmp_path / "a.tar").write_bytes(damaged)
    with pytest.raises(rowmap.Error, match="record 2, field 2: the tar's header at byte 5120"):
        ingest(tmp_path / "a.tar", tmp_path / "cache")
    ds, _ = ingest(tmp_path / "a.tar", tmp_path / "cache", on_error="skip")
    assert column(ds, "label") == [0, 1, 3, 4, 5]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("kind", "said"),
    [(tarfile.REGTYPE, "cut short"), (tarfile.GNUTYPE_LONGNAME, "1 MiB"), (b"x", "1 MiB")],
)
def test_a_size_is_not_taken_on_trust(tmp_path, kind, said, compress):
    header = tarfile.TarInfo("x.txt")
    header.type, header.size = kind, 1 << 62
    (tmp_path / "a.tar").write_bytes(compress(header.tobuf(tarfile.GNU_FORMAT) + bytes(2048)))
    with pytest.raises(rowmap.Error, match=said):
        ingest(tmp_path / "a.tar", tmp_path / "cache")


def test_random_damage_gives_the_same_rows_however_the_file_is_cut(tmp_path):
    whole = write_tar(tmp_path / "a.tar", samples(prefix="d" * 120)).read_bytes()
    draw = random.Random(0)
    for case in range(25):
        damaged, at = bytearray(whole), draw.randrange(8, 48) * 512
        damaged[at : at + 512] = draw.choice([b"", bytes(512), draw.randbytes(512), whole[:512]])
        (tmp_path / "a.tar").write_bytes(damaged)
        found = []
        for size in (None, 2000):
            cache = tmp_path / f"{case}-{size}"
            ds, _ = ingest(tmp_path / "a.tar", cache, on_error="skip", shard_size=size)
            found.append((list(ds), skipped(ds)))
        assert found[0] == found[1] and len(found[0][0]) >= 3
        assert all(row["data"] == IMAGES[row["label"]] for row in found[0][0])


def test_two_members_that_would_be_the_label_are_named(tmp_path):
    members = [("a.png", IMAGES[0]), ("a.cls", b"3"), ("a.label", b"cat")]
    path = write_tar(tmp_path / "a.tar", members)
    with pytest.raises(rowmap.SourceError, match=r"both \.cls and \.label.*--drop"):
        ingest(path, tmp_path / "cache")
    assert column(ingest(path, tmp_path / "cache", drop="label")[0], "label") == [3]
    assert ingest(path, tmp_path / "cache", drop="cls")[0].classes == ["cat"]
