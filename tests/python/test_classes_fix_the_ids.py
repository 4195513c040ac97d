"""`--classes`, and the warnings about ids that may not be the ones that were meant."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from image_sources import column
from joins import (
    assert_repairs,
    in_own_folder,  # noqa: F401
    ingest,
    is_fresh,
    plain,
    quietly,
    refusal,
    shades,
    write,
)


def names(*classes):
    return write("names.txt", "".join(f"{it}\n" for it in classes))


def test_an_empty_class_folder_gets_a_warning():
    write("val/ant/a.png", plain())
    write("val/cat/a.png", plain())
    os.makedirs("val/bee")
    ds, warned = ingest("val")
    assert ds.classes == ["ant", "cat"] and '"bee"' in warned and "--classes" in warned
    assert '"bee"' in ingest(shutil.make_archive("val", "zip", ".", "val"))[1]
    ds = quietly("val", classes=names("ant", "bee", "cat"))
    assert column(ds, "label") == [0, 2]
    assert column(quietly("val", like=ds), "label") == [0, 2]


def test_numbered_folders_get_their_numbers():
    for number in range(11):
        write(f"set/{number}/a.png", plain(number))
    assert "--classes" in ingest("set")[1]
    ds = quietly("set", classes=names(*range(11)))
    assert column(ds, "label") == shades(ds)
    assert_repairs(ds)


def test_one_class_gets_a_warning():
    write("val/images/a.png", plain())
    assert 'only one class, "images"' in ingest("val")[1]
    assert "only one class" in ingest(write("t.csv", "x,y\n1,cat\n2,cat\n"), label="y")[1]
    assert column(quietly("t.csv", label="y", classes=names("ant", "cat")), "label") == [1, 1]


@pytest.mark.parametrize("save", [pq.write_table, pa.feather.write_feather])
def test_an_ordered_dictionary_gets_a_warning_if_its_order_is_lost(save):
    def grades(order, ordered=True):
        save(
            pa.table({"y": pa.DictionaryArray.from_arrays([2, 0, 1], order, ordered=ordered)}), "t"
        )
        return "t"

    order = ["low", "mid", "high"]
    quietly(grades(sorted(order)), label="y")
    quietly(grades(order, ordered=False), label="y")
    for options in {"label": "y"}, {"categorical": "y"}:
        assert "--classes" in ingest(grades(order), **options)[1]
        ds = quietly("t", classes=names(*order), **options)
        assert column(ds, *ds.columns) == [2, 0, 1]


def test_names_that_fit_another_column_are_that_columns():
    rows = {"size": ["low", "high"], "y": ["b", "a"]}
    ds = quietly(rows, label="y", categorical="size", classes=names("low", "high"))
    assert (column(ds, "size"), ds.classes) == ([0, 1], ["a", "b"])


def test_a_programs_ordered_dictionary_gets_the_warning_too():
    rows = pa.table({"y": pa.DictionaryArray.from_arrays([1, 0], ["low", "high"], ordered=True)})
    assert '["low", "high"]' in ingest(rows, label="y")[1]
    assert column(quietly(rows, label="y", classes=names("low", "high")), "label") == [1, 0]


@pytest.mark.parametrize("text", ["dog\ncat\n", "\ufeffdog \r\n\r\ncat", "dog\rcat\r"])
def test_the_file_may_be_saved_in_any_way(text):
    source = write("t.csv", "x,y\n1,cat\n2,\n3,dog\n")
    ds, _ = ingest(source, label="y", classes=write("names.txt", text))
    assert ds.classes == ["dog", "cat"] and ds[:]["label"].tolist() == [1, 0, 0]


def test_whole_numbers_are_ids_and_get_the_names():
    options = dict(label="y", classes=names("ant", "bee", "cat"))
    ds, _ = ingest(write("t.csv", "x,y\n1,2\n2,0\n3,-1\n"), "cache", **options)
    assert ds.classes == ["ant", "bee", "cat"] and column(ds, "label") == [2, 0, -1]
    ds = quietly(write("more.csv", "x,y\n4,1\n"), "cache", append=True)
    assert ds.classes == ["ant", "bee", "cat"] and column(ds, "label") == [2, 0, -1, 1]
    assert "the classes end at 2" in refusal(write("t.csv", "x,y\n1,3\n"), **options)
    np.save("y.npy", np.array([1, 2], np.uint8))
    assert quietly("y.npy", labels="y.npy", classes="names.txt").classes == ds.classes


def test_numbers_are_names_only_with_categorical():
    source = write("t.csv", "x,y\n1,1\n2,2\n")
    assert "--categorical" in refusal(source, label="y", classes=names(1, 2, 3))
    assert column(quietly(source, label="y", categorical="y", classes="names.txt"), "label") == [
        0,
        1,
    ]


def test_the_ids_of_a_cache_follow_their_names():
    first = quietly({"y": ["a", "b", "c"]}, label="y")
    assert column(quietly(first, classes=names("c", "a", "b")), "label") == [1, 2, 0]
    assert "does not suit --like" in refusal(first, classes="names.txt", like=first)


def test_a_file_that_does_not_fit_says_why():
    source = write("t.csv", "x,y\n1,cat\n2,dog\n")
    assert 'lacks 1 class of "label", such as ["dog"]' in refusal(
        source, label="y", classes=names("cat")
    )
    assert '"cat" twice' in refusal(source, label="y", classes=names("cat", "dog", "cat"))
    assert "names no class" in refusal(source, label="y", classes=names())
    assert "--label" in refusal(source, classes=names("cat"))


def test_the_file_counts_for_freshness():
    write("set/ant/a.png", plain())
    write("set/bee/a.png", plain())
    for path in "names.txt", "set/names.txt":
        quietly("set", "cache", classes=write(path, "ant\nbee\n"))
        assert is_fresh("set", "cache", classes=path)
        assert not is_fresh("set", "cache", classes=write(path, "bee\nant\n"))
    assert column(ingest("set", "cache")[0], "label") == [0, 1]
