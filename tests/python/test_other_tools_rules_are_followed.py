"""What Hugging Face, Spark, Delta or pandas wrote gives the rows that its own tool reads."""

import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from PIL import Image
from provenance import edit_provenance, forget

import rowmap

pytestmark = pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake")


def put(path, text="Some words, and a few more.\nA second line.\n"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def save(path, *numbers):
    """A file of one number a row, in the format of its extension."""
    path, table = Path(path), pa.table({"x": numbers})
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".npy":
        np.save(path, np.array(numbers))
    elif path.suffix == ".svm":
        path.write_text("".join(f"{number} 1:1\n" for number in numbers))
    elif path.suffix == ".arrow":
        with pa.ipc.new_stream(path, table.schema) as stream:
            stream.write(table)
    else:
        write = {".csv": "write_csv", ".jsonl": "write_ndjson", ".parquet": "write_parquet"}
        getattr(pl.from_arrow(table), write[path.suffix])(path)


def ingest(source, cache="cache", **options):
    """The dataset, and its warnings as one text."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        dataset = rowmap.ingest(source, cache, **options)
    said = [str(it.message) for it in heard if it.category is rowmap.RowmapWarning]
    return dataset, "\n".join(said).replace(os.getcwd(), "")


def column(dataset, name):
    batch = dataset[:]
    values = batch[name]
    values = values.ravel().tolist() if isinstance(values, np.ndarray) else list(values)
    nulls = batch.nulls.get(name, [False] * len(values))
    return [None if null else value for value, null in zip(values, nulls, strict=True)]


def numbers(dataset):
    names = [name for name in ("x", "label", "data") if name in dataset[:]]
    return column(dataset, names[0])


def classes(dataset, name):
    return list(dataset.columns[name].classes)


def as_made_by_release_1(cache, sources=None, **options):
    """Makes a record that of release 1, and of these sources and options."""

    def edit(fields):
        if "label_files" in fields:
            fields["options"] |= options
            fields["sources"] = [os.path.abspath(it) for it in sources or fields["sources"]]

    forget(cache, "rules", "standing")
    edit_provenance(cache, edit)
    return rowmap.open(cache).info()


# Hugging Face


def test_a_saved_dataset_has_the_rows_that_load_from_disk_gives(datasets):
    datasets.Dataset.from_dict({"x": [7, 8, 9]}).save_to_disk("saved", num_shards=3)
    datasets.Dataset.from_dict({"x": [1, 2, 3, 4]}).save_to_disk("saved", num_shards=2)
    datasets.load_from_disk("saved").map(lambda row: {"x": -row["x"]}).shuffle(seed=0)
    state = json.loads(Path("saved/state.json").read_text())
    state["_data_files"].reverse()
    put("saved/state.json", json.dumps(state))
    expected = list(datasets.load_from_disk("saved")["x"])
    assert expected == [3, 4, 1, 2] and len(list(Path("saved").glob("cache-*"))) == 2
    for source in "saved", "saved/*.arrow", "saved/**", sorted(Path("saved").iterdir()):
        dataset, said = ingest(source)
        assert (numbers(dataset), dataset.info().status) == (expected, "fresh")
        assert "not in its dataset's state.json" in said
    assert numbers(ingest(shutil.make_archive("saved", "zip", ".", "saved"))[0]) == expected
    dataset, said = ingest(sorted(Path("saved").glob("*of-00003.arrow")))
    assert numbers(dataset) == [7, 8, 9] and "give the folder" in said
    os.remove("saved/data-00001-of-00002.arrow")
    with pytest.raises(rowmap.SourceError, match="data-00001-of-00002.arrow, which is not there"):
        ingest("saved")


def test_a_state_that_lists_no_files_gets_a_warning():
    save("saved/data.arrow", 1)
    put("saved/state.json", '{"_data_files": [{"filen')
    assert "does not list" not in ingest("saved")[1]
    put("saved/dataset_info.json", "{}")
    dataset, said = ingest("saved")
    assert numbers(dataset) == [1] and "state.json does not list" in said


def test_the_cache_of_load_dataset_gives_its_rows_once(datasets):
    save("rows.parquet", 1, 2)
    loaded = datasets.Dataset.from_parquet("rows.parquet", cache_dir="hf")
    mapped = loaded.map(lambda row: {"x": -row["x"]})
    result = Path(mapped.cache_files[0]["filename"])
    assert numbers(ingest(result.parent)[0]) == [1, 2]
    assert numbers(ingest(result)[0]) == [-1, -2]


def test_a_saved_dataset_dict_is_several_splits(datasets):
    rows = datasets.Dataset.from_dict({"x": [1]})
    datasets.DatasetDict(easy=rows, hard=rows).save_to_disk("saved")
    assert 'is mixed with rows of the split "easy"' in ingest("saved")[1]
    assert "is mixed" not in ingest("saved/hard")[1]


@pytest.mark.parametrize(
    ("names", "is_mixed"),
    [
        (["val", "test"], True),
        (["my_train2", "my_evaluation"], True),
        (["dev/a", "testing/a"], True),
        (["train_sft-00000-of-00001", "train_gen-00000-of-00001"], True),
        (["train-00000-of-00001-9f3a", "unsupervised-00000-of-00001-77c1"], True),
        (["valid-1", "validation-2"], False),
        (["unsupervised-00000-of-00002", "unsupervised-00001-of-00002"], False),
        (["a/data-00000-of-00001", "b/data-00000-of-00001"], False),
        (["contest", "interval"], False),
    ],
)
def test_any_two_splits_get_a_warning(names, is_mixed):
    for name in names:
        save(f"data/{name}.parquet", 1)
    assert ("is mixed with" in ingest("data")[1]) == is_mixed


TAG = {"names": ["O", "PER", "LOC"], "_type": "ClassLabel"}


def with_features(path, features, **columns):
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns).replace_schema_metadata(about), path)


def test_class_names_are_found_at_any_depth(datasets):
    tag = datasets.ClassLabel(names=TAG["names"])
    features = {
        "tags": datasets.List(tag),
        "large": datasets.LargeList(tag),
        "pair": datasets.List(tag, length=2),
        "meta": {"kind": tag, "size": datasets.Value("int64")},
        "objects": datasets.List({"kind": tag}),
    }
    row = {"tags": [2], "large": [1], "pair": [0, 1], "meta": {"kind": 1, "size": 2}}
    rows = [row | {"objects": [{"kind": 2}]}]
    source = datasets.Dataset.from_list(rows, features=datasets.Features(features))
    source.to_parquet("rows.parquet")
    source.save_to_disk("saved")
    for path in "rows.parquet", "saved":
        dataset, _ = ingest(path)
        for name in "tags", "large", "pair", "meta.kind", "objects.kind":
            assert classes(dataset, name) == TAG["names"]
        assert classes(dataset, "meta.size") == []


@pytest.mark.parametrize(
    ("feature", "row", "name"),
    [
        ({"feature": TAG, "_type": "Sequence"}, [1], "f"),
        ([TAG], [1], "f"),
        ([{"kind": TAG}], [{"kind": 1}], "f.kind"),
        ({"feature": {"kind": TAG}, "_type": "Sequence"}, {"kind": [1]}, "f.kind"),
        ({"feature": TAG}, {"feature": 1}, "f.feature"),
    ],
)
def test_class_names_are_found_as_datasets_2_and_3_wrote_them(feature, row, name):
    with_features("rows.parquet", {"f": feature}, f=[row])
    assert classes(ingest("rows.parquet")[0], name) == TAG["names"]


def test_inner_class_names_change_no_values():
    with_features("a.parquet", {"m": {"kind": TAG}}, m=[{"kind": 2}], x=[5])
    dataset, said = ingest("a.parquet", pack=True)
    assert column(dataset, "data") == [2, 5] and '--keep "m.kind"' in said
    assert classes(ingest("a.parquet", pack=True, keep=["m.kind"])[0], "m.kind") == TAG["names"]
    assert classes(ingest("a.parquet", categorical=["m.kind"])[0], "m.kind") == ["2"]

    with_features("bare.parquet", {}, m=[{"kind": 1}], x=[6])
    assert classes(ingest(["bare.parquet", "a.parquet"])[0], "m.kind") == TAG["names"]
    ingest("bare.parquet", "old")
    as_made_by_release_1("old")
    assert column(ingest("a.parquet", "old", append=True)[0], "m.kind") == [1, 2]

    with_features("b.parquet", {"m": {"kind": TAG | {"names": ["a", "b"]}}}, m=[{"kind": 1}], x=[7])
    with pytest.raises(rowmap.SourceError, match="its classes.* differ"):
        ingest(["a.parquet", "b.parquet"])


def drawn(dataset, name="label"):
    loader = dataset.loader(len(dataset), balance=name, epochs=30)
    return set(np.concatenate([batch["x"] for batch in loader]).tolist())


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_a_class_label_of_minus_one_stays_and_is_no_class(store):
    with_features("a.parquet", {"label": TAG}, x=[0, 1], label=[0, 1])
    with_features("b.parquet", {"label": TAG}, x=[2, 3], label=[-1, -1])
    assert "-1" not in ingest("a.parquet", store=store)[1]
    unlabelled, said = ingest("b.parquet", "test", like="cache")
    assert '"label" has the id -1' in said
    with pytest.raises(rowmap.UsageError, match="no row has a class"):
        drawn(unlabelled)
    dataset, said = ingest("b.parquet", append=True)
    assert '"label" has the id -1' in said and numbers(dataset) == [0, 1, 2, 3]
    assert column(dataset, "label") == [0, 1, -1, -1]
    assert drawn(dataset) == drawn(rowmap.concat([dataset, dataset])) == {0, 1}
    halves = dataset.split([0.5, 0.5], stratify="label")
    assert [column(half, "label").count(-1) for half in halves] == [1, 1]
    dataset.export("out.parquet")
    again, said = ingest("out.parquet", "again")
    assert (column(again, "label"), again.classes) == ([0, 1, -1, -1], TAG["names"])
    assert "has the id -1" in said


def test_a_state_that_balanced_over_minus_one_resumes_with_the_corrected_draws():
    with_features("a.parquet", {"label": TAG}, x=range(8), label=[0, 0, 0, 0, 1, 1, -1, -1])
    dataset, _ = ingest("a.parquet")

    def state_after_a_batch(weights):
        loader = dataset.loader(2, weights=weights)
        next(iter(loader))
        return loader.state_dict()

    expected = [batch["x"].tolist() for batch in dataset.loader(2, balance="label")][1:]
    resumed = dataset.loader(2, balance="label")
    # These are the weights that release 1 gave.
    resumed.load_state_dict(state_after_a_batch([0.25] * 4 + [0.5] * 4))
    assert [batch["x"].tolist() for batch in resumed] == expected
    with pytest.raises(rowmap.MismatchError, match="state's order"):
        resumed.load_state_dict(state_after_a_batch([1.0] * 8))


def test_minus_one_comes_back_from_a_csv_as_a_null():
    with_features("a.parquet", {"label": TAG}, x=[0, 1], label=[0, -1])
    ingest("a.parquet")[0].export("out.csv")
    assert column(ingest("out.csv", "again", label="label", na="-1")[0], "label") == [0, None]


def test_minus_one_is_a_class_where_classes_have_no_names():
    with_features("a.parquet", {"tags": [TAG]}, x=[0, 1], label=[-1, 1], tags=[[0], [1, -1]])
    dataset, said = ingest("a.parquet")
    assert drawn(dataset) == {0, 1} and '"label"' not in said and '"tags" has the id -1' in said


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_repository_of_the_hubs_cache_gives_each_row_once(kind):
    save(f"rows.{kind}", 1, 2)
    put("repo/refs/main", "abc")
    os.makedirs("repo/snapshots/abc/data")
    for blob, name in ("11", "README.md"), ("22", ".gitattributes"), ("33", f"data/train.{kind}"):
        put(f"repo/blobs/{blob}")
        os.symlink(os.path.abspath(f"repo/blobs/{blob}"), f"repo/snapshots/abc/{name}")
    os.replace(f"rows.{kind}", "repo/blobs/33")
    for append in False, True, True:
        dataset, said = ingest("repo", f"cache{append}", append=append)
        assert numbers(dataset) == [1, 2] and "blobs/11" in said and "its table" not in said
    shutil.copytree("repo/snapshots/abc", "repo/snapshots/def", symlinks=True)
    assert "two revisions" in ingest("repo")[1]
    assert numbers(ingest("repo/snapshots/def")[0]) == [1, 2]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_that_is_reached_twice_gets_a_warning(link):
    save("d/a.csv", 1)
    shutil.copy2("d/a.csv", "d/copy.csv")
    assert ingest("d")[1] == ""
    assert "/d/a.csv is given twice" in ingest(["d", "d/a.csv"])[1]
    link(os.path.abspath("d/a.csv"), "d/b.csv")
    dataset, said = ingest("d")
    assert len(dataset) == 3 and "/d/b.csv is the same file as /d/a.csv" in said


# Spark, Delta and other tables


@pytest.mark.parametrize("kind", ["parquet", "csv", "jsonl"])
def test_a_jobs_markers_and_unfinished_files_are_no_rows(kind):
    save(f"out/part-00000.{kind}", 1)
    save(f"out/_temporary/0/_temporary/attempt_1/part-00001.{kind}", 9)
    for name in "_SUCCESS", "_started_7", "_committed_7", "a_$folder$", "part-00000.crc":
        put(f"out/{name}", "x\n9\n")
    put("out/_spark_metadata/0", 'v1\n{"path": "elsewhere"}\n{"path": "too"}\n')
    shutil.copy(f"out/part-00000.{kind}", f"out/part-00002.{kind}._COPYING_")
    for source in "out", "out/*", "out/**", f"out/**/*.{kind}", sorted(Path("out").iterdir()):
        assert numbers(ingest(source)[0]) == [1]
    assert numbers(ingest("out/_temporary")[0]) == [9]
    os.remove(f"out/part-00000.{kind}")
    with pytest.raises(rowmap.SourceError, match="no file of data"):
        ingest("out")


def test_a_name_that_spark_would_skip_gets_a_warning():
    for path in "out/_k=1/part-0.parquet", "out/_old/part-0.parquet":
        save(path, 1)
    assert "Spark skips" not in ingest("out")[1]
    put("out/_SUCCESS", "")
    dataset, said = ingest("out")
    assert len(dataset) == 2 and "begin with _, and so /out/_old/part-0.parquet" in said
    shutil.move("out/_old", "old")
    dataset, said = ingest("out")
    assert len(dataset) == 1 and "Spark skips" not in said


def test_labels_follow_their_tables_log():
    def commit(version, **actions):
        lines = (json.dumps({action: {"path": path}}) for action, path in actions.items())
        put(f"t/_delta_log/{version:020}.json", "\n".join(lines))

    for path, number in ("x.npy", 0), ("t/a.parquet", 1), ("t/b.parquet", 2):
        save(path, number)
    commit(0, add="a.parquet")
    assert column(ingest("x.npy", labels="t/*.parquet")[0], "label") == [1]
    commit(1, remove="a.parquet", add="b.parquet")
    assert column(ingest("x.npy", labels="t/*.parquet")[0], "label") == [2]
    assert "took labels from" in as_made_by_release_1("cache").reason


def test_parts_that_a_commit_does_not_count_are_no_rows():
    names = [f"part-00000-tid-{job}-5e1f-c000.parquet" for job in (1, 2, 3)]
    for number, name in enumerate(names):
        save(f"job/{name}", number)
        save(f"sink/{name}", number)
        put(f"job/_started_{number + 1}", "")
    put("job/_committed_1", json.dumps({"added": names[:1], "removed": []}))
    put("job/_committed_2", json.dumps({"added": names[1:2], "removed": names[:1]}))
    put("sink/_spark_metadata/0", "v1\n" + json.dumps({"path": f"s3a://bucket/sink/{names[1]}"}))
    for folder in "job", "sink":
        dataset, said = ingest(folder)
        assert numbers(dataset) == [1] and "not committed by Spark" in said


def test_a_delta_table_has_the_rows_of_its_current_version(deltalake):
    def check(source="t"):
        expected = pl.read_delta("t").sort("x").rows()
        dataset, _ = ingest(source, keep=["city"])
        assert sorted(zip(numbers(dataset), column(dataset, "city"), strict=True)) == expected
        assert dataset.info().status == "fresh"

    rows = pa.table({"x": [1, 2, 3, 4], "city": ["a b/é%", "a b/é%", None, "Oslo"]})
    feed = {"delta.enableChangeDataFeed": "true"}
    deltalake.write_deltalake("t", rows, partition_by=["city"], configuration=feed)
    table = deltalake.DeltaTable("t")
    table.delete("x = 1")
    check()
    check("t/**/*.parquet")
    # This takes a whole file out, and so changes nothing that the pattern matches.
    table.delete("city = 'Oslo'")
    assert rowmap.open("cache").info().status == "stale"
    check("t/**/*.parquet")
    table.update({"x": "x + 10"})
    table.restore(2)
    check()
    table.create_checkpoint()
    deltalake.write_deltalake("t", rows, mode="append")
    for version in range(5):
        os.remove(f"t/_delta_log/{version:020}.json")
    check()
    check(shutil.make_archive("t", "zip", "t"))
    assert numbers(ingest("t/city=Oslo")[0]) == [4]
    os.remove(f"t/_delta_log/{4:020}.checkpoint.parquet")
    with pytest.raises(rowmap.SourceError, match="Delta table, and a part of its _delta_log"):
        ingest("t")


def test_an_append_of_a_delta_table_says_when_it_no_longer_matches(deltalake):
    for number in 1, 2:
        deltalake.write_deltalake("t", pa.table({"x": [number]}), mode="append")
        dataset, said = ingest("t", append=True)
    assert numbers(dataset) == [1, 2] and dataset.info().status == "fresh" and "left" not in said
    deltalake.DeltaTable("t").delete("x = 1")
    assert "has left its table, but its rows stay" in ingest("t", append=True)[1]
    assert numbers(ingest("t")[0]) == [2]


def test_the_way_on_from_a_refused_delta_table_works(deltalake):
    mapping = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake("t", pa.table({"x": [1, 2]}), configuration=mapping)
    with pytest.raises(rowmap.SourceError, match=r"Delta table with column mapping.*datafusion"):
        ingest("t")
    rows = deltalake.DeltaTable("t").to_pyarrow_table(engine="datafusion")
    assert numbers(ingest(rows)[0]) == [1, 2]


@pytest.mark.parametrize(
    ("action", "problem"),
    [
        ({"add": {"path": "a.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        ({"add": {"path": "s3://bucket/b.parquet"}}, "files outside its folder"),
        ({"add": {"path": "../b.parquet"}}, "files outside its folder"),
        ({"add": {"path": "b.parquet"}}, "b.parquet, which is not there"),
        ({"protocol": {"minReaderVersion": 3, "readerFeatures": ["new"]}}, 'the feature "new"'),
        ({"protocol": {"minReaderVersion": 4}}, "reader version 4"),
        ({"add": 5}, "Delta table is damaged"),
    ],
)
def test_a_delta_log_that_cannot_be_followed_is_refused(action, problem):
    save("t/a.parquet", 1)
    put(f"t/_delta_log/{0:020}.json", json.dumps({"add": {"path": "a.parquet"}}))
    put(f"t/_delta_log/{1:020}.json", json.dumps(action))
    with pytest.raises(rowmap.SourceError, match=problem):
        ingest("t")
    assert numbers(ingest("t/a.parquet")[0]) == [1]


def test_iceberg_and_hudi_tables_are_read_only_if_every_file_is_current():
    def snapshots(*operations):
        each = [
            {
                "snapshot-id": at + 1,
                "parent-snapshot-id": at or None,
                "summary": {"operation": operation, "total-data-files": "1"},
            }
            for at, operation in enumerate(operations)
        ]
        return json.dumps({"current-snapshot-id": len(each), "snapshots": each})

    save("ice/data/a.parquet", 1)
    put("ice/metadata/00001-9c.metadata.json", snapshots("append"))
    for name in "a", "b":
        put(f"ice/metadata/snap-{name}.avro", "Obj\x01avro.schema")
    save("hudi/2020/a_0-1-0_20240101.parquet", 1)
    put("hudi/.hoodie/20240101.commit", "{}")
    assert numbers(ingest("ice")[0]) == numbers(ingest("hudi")[0]) == [1]
    put("ice/metadata/00002-1b.metadata.json", snapshots("append", "delete"))
    put("hudi/.hoodie/20240102.commit", "{}")
    for source, name in ("ice", "Iceberg"), ("ice/data", "Iceberg"), ("hudi/*/*", "Hudi"):
        with pytest.raises(rowmap.SourceError, match=f"{name} table"):
            ingest(source)


# Hive partitions

PARTITIONED = pa.table(
    {
        "x": [1, 2, 3, 4],
        "year": [2020, 2020, 2021, None],
        "city": ["São Paulo/SP", "50%", None, "50%"],
        "zip": ["007", "10", "10", "10"],
        "rate": [0.5, 0.5, 1.25, 2.0],
    }
)


@pytest.fixture(params=["parquet", "csv", "jsonl"])
def partitioned(request):
    keys = PARTITIONED.column_names[1:]
    options = {"partitioning": keys, "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(PARTITIONED, "t", format="parquet", **options)
    for path in list(Path("t").rglob("*.parquet")):
        rows = pq.ParquetFile(path).read()["x"].to_pylist()
        path.unlink()
        save(path.with_suffix(f".{request.param}"), *rows)


def by_x(dataset, name, rows="x"):
    rows = column(dataset, rows if rows in dataset[:] else "data")
    return [value for _, value in sorted(zip(rows, column(dataset, name), strict=True))]


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_keep_names_a_partition(partitioned, store):
    assert 'give --keep "year"' in ingest("t")[1]
    keys = PARTITIONED.column_names[1:]
    dataset, said = ingest("t", keep=keys, store=store)
    assert said == ""
    for key in keys:
        assert by_x(dataset, key) == PARTITIONED[key].to_pylist()
    assert ingest("t", "none", drop=keys)[1] == ""
    shard, checksum = next(Path("cache/shards").iterdir()), str(dataset.checksum())
    shard.unlink()
    rowmap.repair("cache")
    assert str(rowmap.open("cache").checksum()) == checksum


def test_a_partition_can_be_the_label_or_classes_and_is_inherited(partitioned):
    options = {"label": "city", "categorical": ["year"], "drop": ["zip", "rate"]}
    train, _ = ingest("t/year=2020", **options)
    assert (train.classes, by_x(train, "label")) == (["50%", "São Paulo/SP"], [1, 0])
    test, said = ingest("t/year=2021", "test", like="cache")
    assert (column(test, "label"), classes(test, "year")) == ([None], ["2020", "2021"])
    assert "only in the names" not in said
    both, _ = ingest("t", append=True)
    assert (by_x(both, "label"), by_x(both, "year")) == ([1, 0, None, 0], [0, 0, 1, None])
    assert by_x(ingest("t", "years", label="year")[0], "label") == [2020, 2020, 2021, None]


def test_a_partitions_value_is_never_guessed():
    for path in "t/k=1/a.csv", "t/k=2/a.csv", "t/k=two/a.csv", "t/b.csv", "own/x=5/a.csv":
        save(path, 1)
    assert column(ingest("own", keep=["x"])[0], "x") == [1]
    for value in 1, 2:
        assert column(ingest(f"t/k={value}/a.csv", keep=["k"])[0], "k") == [value]
    with pytest.raises(rowmap.SourceError, match='"two" does not fit i64.*--categorical'):
        ingest("t/k=two", append=True)
    assert classes(ingest("t/k=*", categorical=["k"])[0], "k") == ["1", "2", "two"]
    with pytest.raises(
        rowmap.SourceError, match='b.csv: it lies in no folder of the partition "k"'
    ):
        ingest("t", keep=["k"])


def test_a_skipped_row_takes_its_partition_with_it():
    put("t/k=a/rows.csv", "x\n1\noops,2\n2\n")
    put("t/k=b/rows.csv", "x\n3\n")
    assert column(ingest("t", keep=["k"], on_error="skip")[0], "k") == ["a", "a", "b"]


# pandas

FRAME = pd.DataFrame({"a": [4.0, 1.0, 3.0], "y": [1, 0, 0]}, index=[7, 2, 5])


@pytest.mark.parametrize("write", ["to_parquet", "to_feather"])
@pytest.mark.parametrize(
    "index", [[7, 2, 5], pd.Index([7, 2, 5], name="id"), [list("abc"), [7, 2, 5]]], ids=str
)
def test_a_position_does_not_count_a_saved_index(write, index):
    frame = FRAME.copy()
    frame.index = index
    getattr(frame, write)("frame")
    for source in "frame", frame:
        dataset, _ = ingest(source, label=-1, pack=True)
        assert (column(dataset, "label"), column(dataset, "data")) == ([1, 0, 0], [4, 1, 3])
        assert "a" not in ingest(source, drop=[-2])[0][:]
    assert len(ingest("frame", drop=[2])[0].columns) == frame.index.nlevels + 1


def test_the_nameless_index_of_a_csv_keeps_its_position_with_a_warning():
    FRAME.to_csv("frame.csv")
    dataset, said = ingest("frame.csv", label=0)
    assert column(dataset, "label") == [7, 2, 5] and 'if "a" was meant' in said
    assert column(ingest("frame.csv", label="a", drop=[0])[0], "label") == [4, 1, 3]


def test_release_1s_positions_are_corrected_and_followed():
    FRAME.to_parquet("a.parquet")
    FRAME.to_parquet("b.parquet")
    ingest("a.parquet", "right", label=1)
    assert as_made_by_release_1("right").status == "fresh"
    assert column(ingest("b.parquet", like="right", label=-1)[0], "label") == [1, 0, 0]

    ingest("a.parquet", "wrong", label="__index_level_0__")
    assert "pandas' saved index" in as_made_by_release_1("wrong", label="-1").reason
    assert column(ingest("b.parquet", like="wrong", label=-1)[0], "label") == [7, 2, 5]
    assert column(ingest("a.parquet", "wrong", label=-1)[0], "label") == [1, 0, 0]


# Patterns and notes

NOTES = [
    "README.md", "LICENSE", "CITATION.cff", "citation.txt", "notes.txt", "load.py", "paper.pdf",
    "dataset_info.json", "README_en.txt", "SHA256SUMS", ".gitattributes", "card.yaml",
    *(f"docs-{number}.md" for number in range(40)),
]  # fmt: skip


@pytest.mark.parametrize("kind", ["parquet", "arrow", "jsonl", "csv", "svm", "npy"])
def test_notes_are_passed_over_however_they_are_found(kind):
    save(f"d/part.{kind}", 1, 2)
    for name in NOTES:
        put(f"d/{name}")
    put("d/usage.md", 'Rows look like this:\n{"x": 8}\n{"x": 9}\n')
    named = [path for path in sorted(Path("d").iterdir()) if path.name != "notes.txt"]
    put("d/meta.json", json.dumps({"x": 7}, indent=2))
    for source in "d", "d/*", "d/**", named:
        shutil.rmtree("cache", ignore_errors=True)
        dataset, said = ingest(source)
        assert numbers(dataset) == [1, 2] and "passed over" in said


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "npy"])
def test_an_append_takes_no_format_from_new_notes(kind):
    save(f"d/a.{kind}", 1, 2)
    ingest("d")
    for name in "how", "why", "who":
        put(f"d/{name}.txt")
    assert numbers(ingest("d", "whole")[0]) == [1, 2]
    for name in "loss", "accuracy":
        Image.new("L", (2, 2)).save(f"d/{name}.png")
    assert numbers(ingest("d", append=True)[0]) == [1, 2]
    save(f"d/b.{kind}", 3, 4)
    dataset, _ = ingest("d", append=True)
    assert (numbers(dataset), dataset.info().status) == ([1, 2, 3, 4], "fresh")


def test_data_with_the_name_of_a_note_is_read():
    for path in "d/notes.csv", "d/citation.csv", "e/info.txt", "e/more.txt", "f/citation.txt":
        put(path, "x\n1\n")
    assert [len(ingest(source)[0]) for source in ("d", "e", "f", "f/*")] == [2, 2, 1, 1]
    assert len(ingest(["d/notes.csv", "e/info.txt"])[0]) == 2


def test_a_pattern_reads_tables_and_code_that_begin_like_a_note():
    for name in "_metadata.csv", "a.csv", "license.py", "readme_maker.py", "_metadata.py", "a.py":
        put(f"d/{name}", "x\n1\n")
    assert len(ingest("d/*.csv")[0]) == 2
    assert len(ingest("d/*.py", format="text", row="file")[0]) == 4


def test_a_final_double_star_stands_for_each_file_once():
    for number, path in enumerate(["a/b/p", "a/p", "top", ".hidden"]):
        save(f"d/{path}.csv", number)
    for pattern in "d/**", "d/**/*", "d/**/**", "d/{a,.}/**", "{d,d/a}/**":
        assert numbers(ingest(pattern)[0]) == [0, 1, 2]
    assert numbers(ingest("d/a/b/**")[0]) == [0]


def test_release_1s_double_star_is_stale_only_if_it_lost_rows():
    save("d/a/p.csv", 1)
    ingest("d/**")
    as_made_by_release_1("cache")
    put("d/README.md")
    before = os.stat("cache/rowmap.index").st_mtime_ns
    assert ingest("d/**")[0].info().status == "fresh"
    assert os.stat("cache/rowmap.index").st_mtime_ns == before
    save("d/top.csv", 2)
    assert "its final ** left out" in rowmap.open("cache").info().reason
    assert numbers(ingest("d/**")[0]) == [1, 2]


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ("d/_temporary/b.arrow", "a writer's own file"),
        ("d/cache-0123456789abcdef.arrow", "does not count"),
    ],
)
def test_a_cache_in_which_release_1_took_other_files_is_stale(extra, reason):
    save("d/data.arrow", 1)
    ingest("d", "right")
    assert as_made_by_release_1("right").status == "fresh"
    save(extra, 9)
    # Files that are named are read, as release 1 read those of a folder.
    assert len(ingest(sorted(Path("d").rglob("*.arrow")))[0]) == 2
    put("d/state.json", json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
    info = as_made_by_release_1("cache", ["d/**/*.arrow"])
    assert info.status == "stale" and "release 1" in info.reason and reason in info.reason
    assert numbers(ingest("d/**/*.arrow")[0]) == [1]
