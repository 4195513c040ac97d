"""TFRecord files of tf.train.Example become typed tables."""

import gzip
import struct
import zlib

import pytest
from image_sources import column, ingest, picture, write_files
from tfrecords import example, feature, frame, masked_crc, part, records

import rowmap

# An Example and a SequenceExample, as TensorFlow 2.22.1 writes them with ZLIB.
FROM_TENSORFLOW = bytes.fromhex(
    "789c33678080e72f4e457299727173319608b171b170311d5ec925ccc59827c427c5c3c5f51f0618b904b9182b84"
    "7884b8b83880baec81d861c6cff22a6ba83152ca6b62b81440c6e409b149018d59c384a2a301a8c3c141489c4b94"
    "8bb15848800bac8691094233b31c99a819030064071bff"
)

ROWS = [
    {
        "image/encoded": [picture(row)],
        "label": [row - 2**62],
        "name": [f"é{row}".encode()],
        "raw": [bytes([row, 0])],
        "tokens": list(range(row % 3)),
        "vector": [0.5, float(row)],
    }
    for row in range(20)
]


def test_tensorflows_own_output_is_read(read):
    dataset = read(FROM_TENSORFLOW)
    assert column(dataset, "n") == [-1, 300] and column(dataset, "x") == [[0.5, 2], [1, 3]]
    assert column(dataset, "t") == ["é", None]
    assert dataset[0]["s"] is None and dataset[1]["s"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_each_feature_is_a_column(read, compress, packed):
    dataset = read(compress(records(ROWS, packed=packed)), shard_size=2000)
    for name in ("image/encoded", "label", "raw"):
        assert column(dataset, name) == [row[name][0] for row in ROWS]
    assert column(dataset, "name") == [row["name"][0].decode() for row in ROWS]
    assert column(dataset, "tokens") == [row["tokens"] for row in ROWS]
    assert dataset[:]["vector"].tolist() == [row["vector"] for row in ROWS]
    assert dataset[:]["vector"].dtype == "float32"


def test_the_options_of_a_table_apply(read):
    options = {
        "label": "name",
        "drop": "label,raw,tokens,vector",
        "shape": (3, 6, 9),
        "decode": True,
    }
    dataset = read(records(ROWS), **options)
    assert dataset[0]["image/encoded"].shape == (3, 6, 9) and len(dataset.classes) == 20


def test_a_missing_feature_is_null_and_an_empty_list_is_empty(read):
    rows = [{"n": [1], "pair": [1, 2], "list": [5]}, {"n": None, "list": []}, {}]
    dataset = read(records(rows))
    assert [dataset[1][name] for name in ("n", "pair")] == [None, None]
    assert dataset[0]["list"].tolist() == [5] and dataset[1]["list"].tolist() == []
    assert dataset[2]["list"] is None and dataset[0]["pair"].tolist() == [1, 2]


def test_messages_merge_as_protocol_buffers_do(read):
    def entry(*values):
        return part(1, part(1, b"".join(part(2, feature(it)) for it in values) + part(1, b"a")))

    repeated_key, merged_lists = entry([9]) + entry([1, 2]), entry([3], [4])
    dataset = read(b"".join(map(frame, [repeated_key, merged_lists, entry([0.5], [5, 6])])))
    assert column(dataset, "a") == [[1, 2], [3, 4], [5, 6]]


def test_a_sequence_gives_a_list_of_steps(read):
    sequences = [{"id": [[1], [2]], "box": [[1.0, 2.0]]}, {"id": [], "box": [[3.0, 4.0]] * 2}]
    dataset = read(b"".join(frame(example({"n": [7]}, it)) for it in sequences))
    assert column(dataset, "id") == [[1, 2], []]
    assert column(dataset, "box") == [it["box"] for it in sequences]
    both = frame(example({"id": [7], "n": [1]}, {"id": [[1]]}))
    with pytest.raises(rowmap.SourceError, match='both a context .* --drop, and so too \\["id.1"'):
        read(both)
    assert column(read(both, drop="id,id.1"), "n") == [1]


def test_lists_of_text_and_uneven_steps_are_nested(read):
    rows = [({"names": [b"cat", b"dog"]}, {"s": [[1], [2, 3]]}), ({"names": []}, {}), ({}, {})]
    dataset = read(b"".join(frame(example(*row)) for row in rows))
    assert [dataset[row]["names"] for row in range(3)] == [["cat", "dog"], [], None]
    assert [dataset[row]["s"] for row in range(2)] == [[[1], [2, 3]], None]
    again = read(records([{"names": [b"cat"]}]), like=dataset)
    assert again[0]["names"] == ["cat"]


def test_shards_and_appends_agree_on_the_types(tmp_path):
    files = {
        "set-train.tfrecord-00000-of-00003": records([{"ids": [1], "id": [b"a"]}]),
        "set-train.tfrecord-00001-of-00003": b"",
        "set-train.tfrecord-00002-of-00003": records([{"ids": [1, 2], "id": [b"\xff"]}]),
        "dataset_info.json": b'{"name": "set"}',
        "label.labels.txt": b"cat\ndog\n",
    }
    ingest(write_files(tmp_path / "in", files), tmp_path / "cache")
    (tmp_path / "more").write_bytes(records([{"ids": [3], "id": [b"b"]}]))
    dataset = rowmap.ingest(tmp_path / "more", tmp_path / "cache", append=True)
    assert column(dataset, "ids") == [[1], [1, 2], [3]]
    assert column(dataset, "id") == [b"a", b"\xff", b"b"]


GOOD = records([{"n": [1]}])


@pytest.mark.filterwarnings("ignore:1 bad row")
@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (GOOD[:-5] + b"\2" + GOOD[-4:], "does not match its checksum"),
        (records([{"n": [0.5]}]), "a float_list here, but an int64_list in most"),
        # The event that begins a TensorBoard log.
        (frame(b"\x09" + bytes(8)), "not a tf.train.Example"),
        (frame(example({"n": [1]})[:-1]), "not a tf.train.Example"),
    ],
    ids=["crc", "kind", "event", "cut"],
)
def test_a_bad_record_is_named_and_can_be_skipped(read, bad, problem):
    with pytest.raises(rowmap.SourceError, match=f"record 3.*{problem}"):
        read(GOOD * 3 + bad + GOOD, shard_size=80)
    assert column(read(GOOD * 3 + bad + GOOD, on_error="skip"), "n") == [1] * 4


HUGE = struct.pack("<Q", 2**40)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (GOOD + GOOD[:-1], "cut short"),
        (GOOD + GOOD[:5], "cut short"),
        (zlib.compress(GOOD * 2)[:-6], "cut short"),
        (zlib.compress(GOOD) * 2, "more follows"),
        (GOOD + b"\1" + GOOD[1:] + GOOD, "record 1: its length does not match"),
        (HUGE + masked_crc(HUGE), "over 1 GiB"),
        (b"a,b\n1,2\n3,4\n5,6\n", "does not begin as a TFRecord"),
        (frame(b""), "no tf.train.Example with a feature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_that_hides_records_is_never_skipped(read, content, problem):
    with pytest.raises(rowmap.SourceError, match=problem):
        read(content, format="tfrecord", on_error="skip")


def test_a_first_length_that_is_gzips_magic_number_is_a_length(read):
    length = int.from_bytes(b"\x1f\x8b\x08", "little")
    text = b"a" * (2 * length - len(example({"a": [b"a" * length]})))
    assert (content := records([{"a": [text]}])).startswith(b"\x1f\x8b\x08")
    assert read(content)[0]["a"] == text.decode()


@pytest.mark.parametrize("extension", ["idx", "index", "tfindex"])
def test_an_index_beside_each_file_is_passed_over(tmp_path, extension):
    for at in range(15):
        (tmp_path / f"{at:02}.tfrecord").write_bytes(records([{"x": [at]}]))
        (tmp_path / f"{at:02}.{extension}").write_text("0 30\n")
    with pytest.warns(rowmap.RowmapWarning, match="passed over"):
        assert len(rowmap.ingest(tmp_path, tmp_path / "cache")) == 15
