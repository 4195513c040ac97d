"""What scripts depend on, the faults that are not kept, streams, and fei-nn's metrics."""

import operator
import pickle
import struct

import numpy as np
import pytest
from image_sources import payload, picture, write_rec

import rowmap
from rowmap import mxnet as mx


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    (tmp_path / "data.csv").write_text("1\n2\n3\n4\n")


def csv(**given):
    return mx.io.CSVIter(**{"data_csv": "data.csv", "data_shape": 1, "batch_size": 3} | given)


def epoch(iterator):
    batches = [(batch.data[0].asnumpy().ravel().tolist(), batch.pad) for batch in iterator]
    iterator.reset()
    return batches


def test_filler_carries_over_and_is_never_stale():
    first, iterator = [([1, 2, 3], 0), ([4, 1, 2], 2)], csv()
    iterator.reset()
    assert [epoch(iterator) for _ in range(4)] == [first, [([3, 4, 1], 1)], [([2, 3, 4], 0)], first]
    iterator = csv(round_batch=0)
    assert [epoch(iterator) for _ in range(2)] == [first, first]
    assert epoch(csv(batch_size=9)) == [([1, 2, 3, 4, 1, 2, 3, 4, 1], 5)]


def test_a_batch_has_mxnets_form():
    iterator = csv(prefetch_buffer=1, ctx="gpu", label_name="y")
    assert (iterator.provide_data, iterator.provide_label) == ([("data", (3, 1))], [("y", (3,))])
    assert iterator.provide_data[0].dtype == np.float32
    iterator.next()
    batch = iterator.next()
    assert (batch.label[0].tolist(), batch.index.tolist()) == ([0, 0, 0], [3, 0, 1])
    with pytest.raises(StopIteration):
        iterator.next()


def test_files_are_ingested_once_and_again_after_an_edit(tmp_path):
    csv(), csv(batch_size=2)
    (index,) = tmp_path.glob("caches/rowmap/*/rowmap.index")
    written = index.stat().st_ino
    csv(cache_dir=tmp_path / "named"), csv()
    assert index.stat().st_ino == written and len(list(tmp_path.glob("named/*"))) == 1
    (tmp_path / "data.csv").write_text("7\n8\n9\n")
    assert epoch(csv()) == [([7, 8, 9], 0)]


def test_a_folder_is_sorted_and_its_hidden_files_are_skipped(tmp_path):
    (tmp_path / "parts").mkdir()
    for name, text in {"b": "3\n", "a": "1\n2\n", ".c": "9\n", "empty": ""}.items():
        (tmp_path / "parts" / name).write_text(text)
    assert epoch(csv(data_csv="parts")) == [([1, 2, 3], 0)]


def test_mistakes_are_errors(tmp_path):
    (tmp_path / "long.csv").write_text("0\n" * 5)
    (tmp_path / "word.csv").write_text("1\n2\n12abc\n4\n")
    mistakes = {
        "shufle": {"shufle": True},
        "rows of label_csv: expected 4, found 5": {"label_csv": "long.csv"},
        "line 3.*12abc": {"data_csv": "word.csv"},
        "data_csv is required": {"data_csv": None},
        "batch_size": {"batch_size": None},
        "shape": {"data_shape": (2,)},
    }
    for message, given in mistakes.items():
        with pytest.raises(rowmap.Error, match=message):
            csv(**given)


def test_mnist_has_a_new_order_each_epoch(tmp_path):
    (tmp_path / "x").write_bytes(struct.pack(">4I", 2051, 50, 1, 1) + bytes(range(50)))
    (tmp_path / "y").write_bytes(struct.pack(">2I", 2049, 50) + bytes(range(50)))
    iterator = mx.MNISTIter(image="x", label="y", batch_size=48)
    (first,), (second,) = mx.Stream(iterator), mx.Stream(iterator)
    assert first.index.tolist() != second.index.tolist()
    for batch in first, second:
        assert (
            (batch.data[0].ravel() * 256).tolist()
            == batch.label[0].tolist()
            == batch.index.tolist()
        )
    with pytest.raises(rowmap.Error, match="u8 images and one label each"):
        mx.MNISTIter(image="y", label="x")


def test_libsvm_parts_share_out_the_rows_with_their_labels(tmp_path):
    (tmp_path / "x").write_text("".join(f"0 0:{n}" + " 1:1" * (n < 2) + "\n" for n in range(11)))
    (tmp_path / "y").write_text("".join(f"0 1:{n}\n" for n in range(11)))
    given = {"data_libsvm": "x", "data_shape": 2, "label_libsvm": "y", "label_shape": 2}
    parts = [mx.LibSVMIter(**given, batch_size=1, num_parts=3, part_index=k) for k in range(3)]
    seen = [
        (b.data[0].asscipy()[0, 0], b.label[0].asnumpy()[0, 1], b.index[0])
        for part in parts
        for b in part
    ]
    assert seen == [(n, n, n) for n in range(11)]


def test_shuffled_images_come_once_a_lap_though_filler_carries_over(tmp_path):
    write_rec(tmp_path / "x.rec", [payload(n, picture(n), id=100 + n) for n in range(10)])
    stream = mx.Stream(
        mx.ImageRecordIter(path_imgrec="x.rec", data_shape=(1, 2, 2), batch_size=4, shuffle=1)
    )
    counts, batches = zip(*((len(stream), list(stream)) for _ in range(4)), strict=True)
    assert list(counts) == list(map(len, batches)) == [3, 2, 3, 2]
    laps = np.concatenate([batch.index for it in batches for batch in it]).reshape(4, 10)
    assert (np.sort(laps) == np.arange(100, 110)).all()
    assert len(set(map(tuple, laps))) == 4


def test_streams_compose_and_keep_their_sizes(from_arrays):
    loader = mx.Stream(from_arrays(np.arange(10)).loader(3))
    pairs = loader.map(lambda batch: batch["data"].sum()).zip(["a", "b", "c"])
    assert (len(loader), len(pairs), pairs.batch_size) == (4, 3, 3)
    assert list(pairs) == list(pairs) == [(3, "a"), (12, "b"), (21, "c")]
    assert (len(pairs.take(2)), len(pairs.take(9))) == (2, 3)
    assert pairs.take(2).map(operator.itemgetter(0)).fold(operator.add, 100) == 115
    assert mx.Stream(csv()).for_each(lambda batch: batch.pad) == [0, 2]
    assert loader.zip(csv(batch_size=2)).batch_size is None
    assert len(mx.Stream([0]).map(lambda x: 1 / x)) == 1


P = [[0.3, 0.7], [0, 1], [0.4, 0.6]]


def test_presets_return_running_values_and_print_as_fei_nn_does():
    accuracy = mx.Accuracy("train")
    assert accuracy.update(P[:1], [0]) == 0
    assert accuracy.update([*P[1:], [1, 0]], [1, 1, 1], pad=1) == pytest.approx(66.6667, abs=1e-4)
    assert str(accuracy) == "<train_acc: 66.6667>"
    assert mx.Accuracy("v", threshold=0.5).update([0.5, 0.49, 0.9], [1, 0, 1]) == 100
    dense = mx.CrossEntropy("v", dense=True).update([0.7, 0.2, 0.1], [1, -1, 0])
    assert dense == pytest.approx(0.333270, abs=1e-6)

    members = mx.MetricList(
        [mx.CrossEntropy("val"), mx.Norm("val", ord=1), mx.Accuracy("val", name="ce")]
    )
    assert members.update(P, [0, 1, 1]) == pytest.approx(
        {"val_ce": 0.824615, "val__L1": 1}, abs=1e-6
    )
    members.merge(pickle.loads(pickle.dumps(members)))
    with pytest.raises(rowmap.RowError):
        members.update(P, [0, 1, 2])
    assert str(members) == "<val_ce: 0.8246> <val__L1: 1.0000> <val_ce: 66.6667> "
    members.reset()
    assert np.isnan(members.compute()["val_ce"])
