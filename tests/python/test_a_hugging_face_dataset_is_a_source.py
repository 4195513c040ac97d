"""A `datasets.Dataset` gives the columns that its rows would, quickly, and with its classes."""

import datetime
import decimal
import io

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest
from tables import columns_of

import rowmap
from rowmap import _program

datasets = pytest.importorskip("datasets")
Value, List, ClassLabel = datasets.Value, datasets.List, datasets.ClassLabel


@pytest.fixture(params=[1, 8 << 20], ids=["row by row", "at once"])
def any_pieces(request, monkeypatch):
    monkeypatch.setattr(_program, "_PIECE_BYTES", request.param)


def dataset_of(**columns):
    """Each keyword is a feature and its values."""
    features = datasets.Features({name: it[0] for name, it in columns.items()})
    return datasets.Dataset.from_dict({name: it[1] for name, it in columns.items()}, features)


def types_of(dataset):
    return [(name, it.kind, it.dtype, it.shape[1:]) for name, it in dataset.columns.items()]


@pytest.fixture(scope="module")
def varied():
    day = datetime.datetime(2020, 1, 2)
    return dataset_of(
        small=(Value("int8"), [1, None, 3]),
        huge=(Value("uint64"), pa.array([1, 2**64 - 1, 3], "uint64")),
        single=(Value("float32"), [0.1, 2, None]),
        price=(Value("decimal128(9, 2)"), [decimal.Decimal("1.15")] * 3),
        flag=(Value("bool"), [True, False, None]),
        text=(Value("string"), ["a", None, "é"]),
        blob=(Value("binary"), [b"a", b"", None]),
        day=(Value("date32"), [day.date(), None, day.date()]),
        moment=(Value("timestamp[s, tz=CET]"), [day] * 3),
        span=(Value("duration[ms]"), [datetime.timedelta(1)] * 3),
        none=(Value("int32"), [None] * 3),
        pair=(List(Value("float32")), [[1, 2], None, [3, 4]]),
        tokens=(List(Value("int32")), [[1], [], [2, 3]]),
        boxes=(List(List(Value("int16"), length=2)), [[[1, 2]], [], [[3, 4], [5, 6]]]),
        grid=(datasets.Array2D((1, 2), "uint8"), [[[1, 2]]] * 3),
        meta=({"n": Value("int8"), "in": {"x": Value("string")}}, [{"n": 1, "in": {"x": "y"}}] * 3),
        free=(datasets.Json(), [{"a": 1}, {"a": 2}, {"a": 3}]),
    )


@pytest.mark.parametrize(
    "view",
    [
        lambda it: it,
        lambda it: it.select([2, 0, 2]),
        lambda it: it.shuffle(seed=1).skip(1),
        lambda it: it.filter(lambda row: row["small"] != 1),
        lambda it: it.with_format(None, columns=["tokens", "single"]),
        lambda it: it.with_format(None, columns=["tokens"], output_all_columns=True),
        lambda it: it.select_columns(["single", "pair"]).select([0, 0]).with_format("numpy"),
        lambda it: it.with_transform(lambda batch: {"twice": [it * 2 for it in batch["tokens"]]}),
        lambda it: it.to_iterable_dataset().map(lambda row: {"more": 1}),
    ],
)
def test_it_gives_what_its_rows_would(tmp_path, cache, any_pieces, varied, view):
    source = view(varied)
    found, expected = rowmap.ingest(source, cache), rowmap.ingest(iter(source), tmp_path / "rows")
    assert types_of(found) == types_of(expected)
    assert columns_of(found) == columns_of(expected)
    assert found.info()["ingests"][0]["choices"] == expected.info()["ingests"][0]["choices"]


def test_it_is_not_iterated_and_its_own_types_are_one_call_away(cache, varied, monkeypatch):
    monkeypatch.setattr(datasets.Dataset, "__iter__", None)
    source = varied.select_columns(["small", "pair", "meta"])
    assert types_of(rowmap.ingest(source, cache, drop="meta")) == [
        ("small", "tensor", np.int64, ()),
        ("pair", "tensor", np.float64, (2,)),
    ]
    assert types_of(rowmap.ingest(source.with_format("arrow"), cache, drop="meta")) == [
        ("small", "tensor", np.int8, ()),
        ("pair", "ragged", np.float32, ()),
    ]


@pytest.mark.filterwarnings("ignore:.*-1")
@pytest.mark.parametrize(
    "view", [lambda it: it, lambda it: it.with_format("numpy"), lambda it: it.to_iterable_dataset()]
)
def test_it_gains_its_classes(cache, any_pieces, view):
    names = ClassLabel(names=["pos", "neg"])
    source = dataset_of(kind=(names, [1, -1, 0]), meta=({"kind": names}, [{"kind": 1}] * 3))
    dataset = rowmap.ingest(view(source), cache, label="kind")
    assert columns_of(dataset) == {"label": [1, -1, 0], "meta.kind": [1] * 3}
    assert dataset.classes == dataset["meta.kind"].classes == ["pos", "neg"]


@pytest.mark.filterwarnings("ignore:.*-1")
def test_lists_gain_their_classes_too(cache, any_pieces):
    tags = ClassLabel(names=["O", "NAME"])
    turns = [[{"text": "hi", "tag": 1}], [{"text": "yo", "tag": -1}, {"text": None, "tag": 0}]]
    source = dataset_of(
        tags=(List(tags), [[1], [0, -1]]),
        pair=(List(tags), [[1, 0], [0, 0]]),
        words=(List(Value("string")), [["a"], []]),
        turns=(List({"text": Value("string"), "tag": tags}), turns),
    ).select([1, 0])
    dataset = rowmap.ingest(source, cache)
    assert columns_of(dataset) == source.to_dict()
    assert dataset["tags"].classes == dataset["pair"].classes == ["O", "NAME"]
    assert "NAME" in str(dataset.info()["columns"][3])


def test_a_transform_may_have_changed_what_an_id_means(cache):
    source = dataset_of(label=(ClassLabel(names=["a", "b"]), [0, 1]))
    source = source.with_transform(lambda batch: {"label": [1 - it for it in batch["label"]]})
    assert not rowmap.ingest(source, cache).classes


def test_classes_do_not_change_what_pack_and_categorical_give(cache):
    source = dataset_of(x=(Value("int8"), [5, 6]), id=(ClassLabel(num_classes=11), [2, 10]))
    with pytest.warns(rowmap.RowmapWarning, match='"id" were packed.*--keep'):
        assert columns_of(rowmap.ingest(source, cache, pack=True)) == {"data": [[5, 2], [6, 10]]}
    assert len(rowmap.ingest(source, cache, pack=True, keep="id")["id"].classes) == 11
    assert len(rowmap.ingest(source.rename_column("id", "label"), cache, pack=True).classes) == 11
    assert columns_of(rowmap.ingest(source, cache, categorical="id"))["id"] == [1, 0]


def picture(width, height):
    return PIL.Image.new("RGB", (width, height), (9, 8, 7))


def test_images_of_one_size_are_pixels_and_others_are_files(tmp_path, cache, any_pieces):
    picture(4, 2).save(tmp_path / "wide.png")
    even = dataset_of(image=(datasets.Image(), [picture(3, 2), picture(3, 2)]))
    uneven = dataset_of(image=(datasets.Image(), [picture(3, 2), str(tmp_path / "wide.png"), None]))
    assert types_of(rowmap.ingest(even, cache)) == [("image", "tensor", np.uint8, (2, 3, 3))]

    files = rowmap.ingest(uneven, tmp_path / "files")
    assert PIL.Image.open(io.BytesIO(files[1]["image"])).size == (4, 2)
    assert columns_of(files)["image.path"] == [None, "wide.png", None]
    assert types_of(rowmap.ingest(even, cache, like=files)) == types_of(files)
    assert len(rowmap.ingest(even, files, append=True)) == 5
    assert rowmap.ingest(even, cache, resize=1)["image"].kind == "bytes"


def test_a_sound_is_its_file(tmp_path, cache):
    (tmp_path / "a.wav").write_bytes(b"RIFF")
    stored = {"bytes": Value("binary"), "path": Value("string")}
    source = dataset_of(audio=(stored, [{"bytes": None, "path": str(tmp_path / "a.wav")}]))
    dataset = rowmap.ingest(source.cast_column("audio", datasets.Audio()), cache)
    assert columns_of(dataset) == {"audio": [b"RIFF"], "audio.path": ["a.wav"]}


@pytest.mark.parametrize("kind", ["DatasetDict", "IterableDatasetDict"])
def test_several_splits_are_refused_by_name(tmp_path, cache, kind):
    split = datasets.Dataset.from_dict({"x": [1]})
    split = split if kind == "DatasetDict" else split.to_iterable_dataset()
    source = getattr(datasets, kind)({datasets.Split.TRAIN: split, "test": split})
    with pytest.raises(rowmap.UsageError, match=r"\['train', 'test'\].*source\['train'\].*like="):
        rowmap.ingest(source, cache)
    assert not cache.exists()
    train = rowmap.ingest(source["train"], cache)
    assert len(rowmap.ingest(source["test"], tmp_path / "test", like=train)) == 1
