"""A table gives the same rows however it was saved, and the rows that other readers give."""

import csv
import gzip
import io
import json
import random
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rowmap

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")

NAMES = ["width", "depth", "kind", "mass"]
ROWS = [[1.5, -2, "ash", 1250.25], [0.25, 40, "elm é", 7], [3, 0.125, "ash", -0.5]]
NUMBERS = [[row[0], row[1], row[3]] for row in ROWS]


def table(delimiter=",", end="\n", spell=str, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, **dialect)
    writer.writerows([NAMES] + [[spell(cell) for cell in row] for row in ROWS])
    return text.getvalue()


def german(cell):
    return cell if isinstance(cell, str) else f"{cell:_}".replace(".", ",").replace("_", ".")


CLEAN = table()
SAVED = {
    "clean": CLEAN,
    "tabs": table("\t"),
    "bars": table("|"),
    "hive's delimiter": table("\x01"),
    "semicolons": table(";"),
    "decimal commas": table(";", spell=german),
    "runs of spaces": " " + table(" ").replace(" ", " \t  ").replace("elm \t  é", "elm é"),
    "a space after each comma": CLEAN.replace(",", ", "),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "quoted after a space": table(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "thousands": CLEAN.replace("1250.25", '"1,250.25"'),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "exponents": table(spell=lambda cell: cell if isinstance(cell, str) else f"{cell:+.18E}"),
    "crlf": table(end="\r\n"),
    "cr": table(end="\r"),
    "crcrlf": table(end="\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n  \n\n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas below the header": table(end=",\n").replace(",\n", "\n", 1),
    "a trailing comma in the header": CLEAN.replace("\n", ",\n", 1),
    "an empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "title": "Trees, as of May\n\n" + CLEAN,
    "padded title": "Trees,,,\n,,,\n" + CLEAN,
    "comments": "# Exported: 2024-05-01\n# Rows, 3\n" + CLEAN,
    "header in a comment": "# " + CLEAN,
    "groups above the header": "Size,,Other,\n" + CLEAN,
    "sep line": "sep=;\n" + table(";"),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": table("\t", "\r\n").encode("utf-16"),
    "gzip in two members": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "zstd": pa.compress(CLEAN.encode("utf-8-sig"), "zstd", asbytes=True),
}


def choices(dataset):
    return dataset.info()["ingests"][0]["choices"]


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_rows(read, form):
    dataset = read(SAVED[form])
    assert list(dataset.columns) == ["data", "kind"]
    assert dataset[:]["data"].tolist() == NUMBERS
    assert list(dataset[:]["kind"]) == [row[2] for row in ROWS]
    assert dataset.columns["data"].fields == ["width", "depth", "mass"]


def test_choices_are_stated_and_a_flag_overrides_each(read):
    text = "Trees\na;b\n1,5;2\n3;4,25\n"
    stated = {"delimiter": ";", "decimal": ",", "header": True, "skip_rows": 1, "fields": 2}
    assert choices(read(text)) == stated
    assert read(text, skip_rows=3, header=False)[:]["data"].tolist() == [[3, 4.25]]
    assert read("1;2\n3;4\n", header=True).columns["data"].fields == ["1", "2"]
    assert list(read("a b\nc d\n", delimiter=" ", header=False)[:]["field_1"]) == ["b", "d"]
    assert read('n\n"1,234"\n', decimal=".")[:]["data"].tolist() == [[1234]]
    assert read("n\n1,250\n2\n", decimal=",")[:]["data"].tolist() == [[1.25], [2]]
    assert list(read(CLEAN.encode("latin1"), encoding="latin1")[:]["kind"])[1] == "elm é"


@pytest.mark.parametrize(
    ("text", "first", "warning"),
    [
        ("0,1\n" + "0.5,1.5\n" * 9, [0.5, 1.5], "taken to name the fields"),
        ("0,1,y\n0,7,9\n1,8,3\n", [0, 7, 9], "taken to name the fields"),
        (",x\n0,7\n1,8\n", [0, 7], "give --drop 0"),
        ("land,2019,2020\nfr,7,9\nde,8,3\n", [2019, 2020], "taken as a row"),
        ("land,1990,2000,2010\nfr,7,9,4\nde,8,3,5\n", [1990, 2000, 2010], "taken as a row"),
        ("land,2020,2015\nfr,7,9\nde,8,3\n", [2020, 2015], "taken as a row"),
        ("land,1990,2010\n" + "fr,0.5,1.5\n" * 9, [0.5, 1.5], "taken to name the fields"),
        ("nm,40,45,50,55\na,7,9,4,1\nb,8,3,5,1\n", [40, 45, 50, 55], "taken as a row"),
        (gzip.compress(b"x,y\n1,2\n,\n3,4\n", mtime=0), [1, 2], "1 row of bare delimiters"),
        ("Results\n\n1,2,3\n4,5,6\n", [1, 2, 3], "passed over as a title"),
        ("k,x\na,1\nb,2\nTotal,3\n", [1], "line 4: this looks like a row of totals"),
        ('k,x\na,1\nb,2\n"Grand Total:",3\n', [1], "line 4: this looks like a row of totals"),
        ("k,x\na,1\nb,2\nMean,1.5\n", [1], "line 4: this looks like a row of totals"),
        ("j,k,x\na,a,1\nb,b,2\n,Total (kg),3\n\n\n", [1], "line 4: this looks like a row of tot"),
        ("k,x\na,1\nb,2\n合計,3", [1], "line 4: this looks like a row of totals"),
        ("k,x\na,1\nb,2\n,3\n", [1], "line 4: this looks like a row of totals"),
        ("x,y\n1,5\n2,6\n3,7\n4,8\n10,26\n", [1, 5], "line 6: this looks like a row of totals"),
        ("x;y\n1.250;1\n950;2\n", [1.25, 1], '"1.250" was read with a decimal point'),
        ("x,a,b\n1,True,False\n2,False,True\n", [1], 'in the field "a" and 1 more'),
        ("x,y\n1,2\n,\n3,4\n", [1, 2], "1 row of bare delimiters"),
        ('x,y\n"1,5",2\n', [1.5, 2], "decimal comma"),
        ("x,price\n1,$5\n2,$6.50\n", [1], '"price" was read as text'),
        ("label,x\n1,2\n", [1, 2], "give --label 0"),
        ('t\tx\n"a\t1\nb"\t2\n', [2], "line 2: a quoted field joins lines"),
    ],
)
def test_a_doubtful_choice_comes_with_a_warning(read, text, first, warning):
    with pytest.warns(rowmap.RowmapWarning, match=warning):
        assert read(text)[0]["data"].tolist() == first


@pytest.mark.parametrize("other", ["Red oak", "red oak.", "red\N{NO-BREAK SPACE}oak", '"red oak "'])
def test_classes_that_are_nearly_one_stay_two_with_a_warning(read, other):
    with pytest.warns(rowmap.RowmapWarning, match='are two classes of "label"'):
        assert len(read(f"x,y\n1,red oak\n2,{other}\n", label="y").classes) == 2


def test_missing_numbers_are_nan_and_words_in_text_stay_words(read):
    cells = ["", "NA", "n/a", "NaN", "NULL", "?"]
    rows = read("x,y,t\n1,2,a\n" + "".join(f"{cell},3,{cell}\n" for cell in cells), keep=["t"])[:]
    assert np.isnan(rows["data"][1:, 0]).all()
    assert list(rows["t"]) == ["a", *cells]
    assert not rows.nulls


def test_named_markers_replace_the_usual_ones_in_every_field(read):
    rows = read("x;t\n-;a\n-200,0;-\n1,5;b\n", na=["-200", "-"])[:]
    np.testing.assert_array_equal(rows["data"][:, 0], [np.nan, np.nan, 1.5])
    assert rows.nulls["t"].tolist() == [False, True, False]
    with pytest.raises(rowmap.SourceError, match='"NA" is not a number'):
        read("x\n1\n2\nNA\n", na=["-"])


@pytest.mark.parametrize(
    ("cells", "dtype", "values"),
    [
        (["25130987", "-1", "+2.0"], "int64", [25130987, -1, 2]),
        (["1"] * 2000 + ["0.5"], "float32", [1] * 2000 + [0.5]),
        (["25130987", "0.5"], "float64", [25130987, 0.5]),
        ([str(2**64 - 1)], "uint64", [2**64 - 1]),
        (["b", "B", "a", "b"], "int64", [2, 0, 1, 2]),
    ],
)
def test_labels_take_a_type_that_holds_them_all(read, cells, dtype, values):
    labels = read("x,y\n" + "".join(f"0,{cell}\n" for cell in cells), label=-1)[:]["label"]
    assert (labels.dtype, labels.tolist()) == (dtype, values)


@pytest.mark.parametrize("labels", [["3", "NA", "4"], ["cat", "", "dog"]])
def test_a_missing_label_is_null(read, labels):
    with pytest.warns(rowmap.RowmapWarning, match="some rows have no label"):
        dataset = read("x,y\n" + "".join(f"0,{label}\n" for label in labels), label="y")
    assert dataset[:].nulls["label"].tolist() == [False, True, False]
    with pytest.warns(rowmap.RowmapWarning, match="nulls of 'label' become 0"):
        assert np.asarray(dataset["label"])[1] == 0
    assert len(np.asarray(dataset.subset([0, 2])["label"])) == 2


def test_fields_are_kept_dropped_shaped_and_turned_into_classes(read):
    text = "id,zip,a,junk,b,size,data\n9007199254740993,08123,1,x,2,10,p\n2,10115,3,y,4,9,q\n"
    options = {"keep": ["id", "zip"], "drop": ["junk"], "categorical": ["size"]}
    dataset = read(text, shape=(2, 1), dtype="u8", **options)
    rows = dataset[:]
    assert list(dataset.columns) == ["data", "id", "zip", "size", "data_6"]
    assert (rows["data"].dtype, rows["data"].tolist()) == ("uint8", [[[1], [2]], [[3], [4]]])
    assert (rows["id"].tolist(), list(rows["zip"])) == ([2**53 + 1, 2], ["08123", "10115"])
    assert (dataset.columns["size"].classes, rows["size"].tolist()) == (["10", "9"], [0, 1])


def test_an_empty_last_field_counts_when_the_shape_needs_it(read):
    assert read("1,2,\n3,4,\n")[:]["data"].shape == (2, 2)
    with pytest.warns(rowmap.RowmapWarning, match="NaN throughout"):
        assert np.isnan(read("1,2,\n3,4,\n", shape=[3])[:]["data"][:, 2]).all()
    late = read("1,2,\n" * 2000 + "1,2,3\n")[:]["data"]
    assert late[-1].tolist() == [1, 2, 3]


def test_a_field_that_begins_empty_is_typed_by_the_whole_file(read):
    dataset = read("x,note,y\n" + "1,,\n" * 2000 + "1,late,2\n")
    assert (dataset[-1]["note"], dataset[-1]["data"].tolist()) == ("late", [1, 2])


@pytest.mark.parametrize("header", ["", "a,b,y\n", "a,b,y,\n"])
def test_an_index_from_the_end_passes_over_trailing_delimiters(read, header):
    text = header + "1,2,7,\n3,4,9,\n"
    train = read(text, label=-1)
    for rows in [train[:], read(text, like=train.path)[:]]:
        assert (rows["data"].tolist(), rows["label"].tolist()) == ([[1, 2], [3, 4]], [7, 9])
    assert read(text, drop=["-1"])[:]["data"].tolist() == [[1, 2], [3, 4]]


def test_like_finds_its_fields_in_any_letter_case(read):
    rows = "1,5,some,p,b\n2,6,words,q,a\n"
    train = read("id,x,note,kind,y\n" + rows, label="y", drop=["id"], categorical=["kind"])
    test = read("ID,X,Note,Kind,Y\n" + rows, like=train.path)
    assert list(test.columns) == ["data", "label", "note", "kind"]
    assert test.checksum() == train.checksum()


def test_a_test_split_takes_classes_types_and_roles_from_like(read):
    text = "id,x,note,y\n1,-9,some,b\n2,5,words,a\n"
    train = read(text, label="y", drop=["id"], dtype="f64", na=["-9"])
    test = read("id;x;note;y\n3;-9;42;b\n", like=train.path)
    assert list(test.columns) == list(train.columns) == ["data", "label", "note"]
    assert (test.classes, test[0]["label"], test[0]["note"]) == (["a", "b"], 1, "42")
    assert test[0]["data"].dtype == "float64" and np.isnan(test[0]["data"]).all()
    assert list(read("id,x,note\n3,1,z\n", like=train.path).columns) == ["data", "note"]
    with pytest.raises(rowmap.SourceError, match='"many" is not a number'):
        read("id,x,note,y\n3,many,z,a\n4,1,z,a\n5,more,z,a\n", like=train.path, header=True)


@pytest.mark.parametrize(
    ("text", "options", "labels"),
    [
        ("7\n9\n7\n", {}, [7, 9, 7]),
        ("label\n7\n9\n7\n", {}, [7, 9, 7]),
        ("dog\ncat\ndog\n", {}, [1, 0, 1]),
        ("id,label\n1,dog\n2,cat\n3,dog\n", {}, [1, 0, 1]),
        ("Id,kind\n1,dog\n2,cat\n10,dog\n", {"header": True}, [1, 0, 1]),
        (",target\n0,7\n1,9\n2,7\n", {}, [7, 9, 7]),
        ("image_id,a,b\n1,1,0\n2,0,1\n3,1,1\n", {}, [[1, 0], [0, 1], [1, 1]]),
        ("class_id,a\n1,1\n2,0\n1,1\n", {}, [[1, 1], [2, 0], [1, 1]]),
        ("Trees\nMay\n\ntarget\n7\n9\n7\n", {}, [7, 9, 7]),
        ("# Trees\n# May\n7\n9\n7\n", {}, [7, 9, 7]),
        ("dog\n\ncat\ndog\n", {}, [1, 0, 1]),
        ("1,0\n0,1\n1,1\n", {}, [[1, 0], [0, 1], [1, 1]]),
        ("1,0.5,\n0,1,\n1,1,\n", {"label_shape": (1, 2)}, [[[1, 0.5]], [[0, 1]], [[1, 1]]]),
    ],
)
def test_a_file_of_labels_is_joined_row_for_row(read, tmp_path, text, options, labels):
    (tmp_path / "labels").write_text(text)
    assert read(CLEAN, labels=tmp_path / "labels", **options)[:]["label"].tolist() == labels


def test_labels_whose_keys_are_out_of_order_come_with_a_warning(read, tmp_path):
    (tmp_path / "labels").write_text("file,target\nc.jpg,7\na.jpg,8\nb.jpg,9\n")
    with pytest.warns(rowmap.RowmapWarning, match='"file" is not in order'):
        assert read(CLEAN, labels=tmp_path / "labels")[:]["label"].tolist() == [7, 8, 9]


def test_a_wrong_count_of_labels_comes_with_the_doubts_about_their_file(read, tmp_path):
    (tmp_path / "labels").write_text("file,target\nc.jpg,7\na.jpg,8\n")
    with pytest.raises(rowmap.SourceError, match='2 labels.*3 rows.*Note:.*"file" is not in order'):
        read(CLEAN, labels=tmp_path / "labels")


def test_a_folder_is_read_in_order_whichever_files_have_the_header(tmp_path):
    files = {"0.csv": "", "1.csv": "x,y\n", "2.csv": "X,Y\n1,2\n", "3.csv": "3,4\n", ".4": "5,6\n"}
    (tmp_path / "parts").mkdir()
    for name, text in files.items():
        (tmp_path / "parts" / name).write_text(text)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dataset = rowmap.ingest(tmp_path / "parts", tmp_path / "cache")
    assert dataset[:]["data"].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_do_not_depend_on_where_the_file_is_cut(read, end):
    draw = random.Random(0)
    pieces = ["word", " ", ",", '"', "\n", "\r\n", "1,x,2\n", "é" * 150]
    texts = ["<" + "".join(draw.choices(pieces, k=draw.randrange(12))) + ">" for _ in range(300)]
    saved = io.StringIO()
    writer = csv.writer(saved, lineterminator=end, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([["x", "text", "y"]] + [[at, text, at % 3] for at, text in enumerate(texts)])
    text = saved.getvalue()
    for options in [{}, {"shard_size": 999, "threads": 1}, {"shard_size": 2500, "threads": 3}]:
        rows = read(text, label="y", **options)[:]
        assert list(rows["text"]) == texts
        assert rows["data"][:, 0].tolist() == list(range(300))
        with pytest.raises(rowmap.SourceError) as caught:
            read(text + "oops,a,1" + end, label="y", **options)
        assert caught.value.line == len(text.splitlines()) + 1


@pytest.mark.parametrize("form", ["%.3f", "%.6f", "%.12f", "%.9g", "%.17g", "%.18e"])
def test_floats_are_correctly_rounded(read, form):
    draw = np.random.default_rng(0)
    near = (draw.normal(size=2000) * 10.0 ** draw.integers(-3, 5, 2000)).astype("f4")
    ties = (near.astype("f8") + np.nextafter(near, np.float32("inf"))) / 2
    cells = [form % value for value in ties]
    text = "\n".join(map(",".join, zip(cells[::2], cells[1::2], strict=True)))
    assert read(text, dtype="f64")[:]["data"].ravel().tolist() == list(map(float, cells))
    for cell, value in zip(cells, read(text)[:]["data"].ravel(), strict=True):
        around = [value, *np.nextafter(value, np.array([-np.inf, np.inf], "f4"))]
        errors = [abs(Fraction(cell) - Fraction(float(each))) for each in around]
        assert errors[0] == min(errors), cell


@pytest.mark.parametrize("dtype", ["bool", "u8", "i16", "u32", "i64", "f16", "f64"])
@pytest.mark.parametrize("form", ["%d", " %d", '"%d"', "%.1f", "%.3e"])
def test_wide_rows_are_read_as_every_type(read, dtype, form):
    values = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (20, 150))
    text = "\n".join(",".join(form % value for value in row) for row in values)
    np.testing.assert_array_equal(read(text, dtype=dtype)[:]["data"], values)


def test_half_floats_and_numeric_markers_in_a_long_file(read):
    values = np.random.default_rng(0).normal(size=(500, 3)).round(4)
    values[::7, 1], values[1::7, 1] = -9, -9.0001
    text = "\n".join(",".join(map(str, row)) for row in values)
    expected = np.where(values == -9, np.nan, values).astype("f2")
    np.testing.assert_array_equal(read(text, dtype="f16", na=["-9"])[:]["data"], expected)


# Each file's options for rowmap, and then for pandas.
NO_HEADER = {"header": None}
CORPUS = {
    "lightgbm-binary.test": ({}, {"sep": "\t", **NO_HEADER}),
    "iris.data": ({}, NO_HEADER),
    "winequality-red.csv": ({}, {"sep": ";"}),
    "adult.head.data": ({}, {"skipinitialspace": True, **NO_HEADER}),
    "airfoil_self_noise.dat": ({}, {"sep": "\t", **NO_HEADER}),
    "Concrete_Data.csv": ({}, {"sep": ";", "decimal": ","}),
    "pendigits.tes": ({}, NO_HEADER),
    "auto-mpg.data-original": ({}, {"sep": r"\s+", **NO_HEADER}),
    "AirQualityUCI.csv": ({}, {"sep": ";", "decimal": ","}),
    "bike-sharing-day.csv": ({}, {}),
    "penguins.csv": ({}, {}),
    "mnist_train_100.csv": ({}, NO_HEADER),
    "aggregate_test_100.csv.gz": ({"keep": ["c5", "c6", "c9", "c10"]}, {}),
}


def test_every_table_of_the_corpus_is_listed(corpus):
    assert {path.name for path in (corpus / "csv").iterdir() if path.is_file()} == set(CORPUS)


@pytest.mark.parametrize("name", CORPUS)
def test_real_tables_give_what_pandas_gives(corpus, tmp_path, name):
    warnings.simplefilter("ignore", rowmap.RowmapWarning)
    (ours, theirs), path = CORPUS[name], corpus / "csv" / name
    frame = pd.read_csv(path, **theirs).dropna(how="all").dropna(how="all", axis=1)
    numbers = frame.drop(columns=ours.get("keep", [])).select_dtypes("number")
    rows = rowmap.ingest(path, tmp_path / "cache", shard_size=50_000, **ours)[:]
    np.testing.assert_array_equal(rows.pop("data"), numbers.to_numpy("f4"))
    others = frame.drop(columns=numbers.columns).fillna("NA")
    assert [list(column) for column in rows.values()] == [list(others[it]) for it in others]


def test_the_spectrum_of_quoting_gives_its_expected_values(corpus, tmp_path):
    warnings.simplefilter("ignore", rowmap.RowmapWarning)
    paths = sorted((corpus / "csv/csv-spectrum").glob("*.csv"))
    assert len(paths) == 7
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_text())
        rows = rowmap.ingest(path, tmp_path / path.stem, keep=list(expected[0]))[:]
        for name, column in rows.items():
            nulls = rows.nulls.get(name, [False] * len(expected))
            found = ["" if null else str(cell) for cell, null in zip(column, nulls, strict=True)]
            assert found == [row[name] for row in expected], path


@pytest.mark.parametrize("options", [{"header": 0}, {"header": "false"}, {"append": "no"}])
def test_a_flag_that_could_be_misread_is_refused(read, options):
    with pytest.raises(rowmap.OptionError, match="True or False"):
        read(table(), **options)


@pytest.mark.parametrize("last", ["Sum,6000,9000", ",6000,9000", "z,6000,9000"])
@pytest.mark.parametrize("save", [str.encode, lambda text: gzip.compress(text.encode())])
def test_totals_are_noticed_far_below_the_sample(read, last, save):
    text = "k,x,y\n" + '"a,b",1,2\nc,3,4\n' * 1500 + last
    with pytest.warns(rowmap.RowmapWarning, match="line 3002: this looks like a row of totals"):
        assert len(read(save(text), shard_size=4096)) == 3001


def test_totals_are_noticed_in_any_file(tmp_path, cache):
    for name, footer in zip("abc", ["", "Average,1.5\n", ""], strict=True):
        (tmp_path / f"{name}.csv").write_text("k,x\na,1\nb,2\n" + footer)
    with pytest.warns(rowmap.RowmapWarning, match="b.csv, line 4: this looks like a row of totals"):
        rowmap.ingest(tmp_path / "*.csv", cache)


@pytest.mark.parametrize(
    "text",
    [
        "x\n0\n1\n2\n3\n",
        "x,y\n1,2\n2,4\n3,6\n",
        "x,y\n" + "0,0\n" * 9 + "0,7\n0,7\n",
        "x,k\n1,average\n2,good\n3,average\n",
        "x,k\n" + "1,good\n" * 2000 + "2,average\n3,average\n",
        "x\n" + "".join(f"{at}\n" for at in range(30_000)),
    ],
    ids=range(6),
)
def test_an_ordinary_last_row_is_not_taken_for_totals(read, text):
    assert read(text).info()["ingests"][0]["warnings"] == []


@pytest.mark.parametrize(
    ("word", "names"),
    [
        (
            "café",
            "latin-1 latin_1 Latin1 L1 iso8859-1 ISO_8859_1 cp1252 windows_1252 mac_roman macroman",
        ),
        ("café", "utf_8 utf-8-sig U8 utf_16 utf-16-le utf_16_be"),
        ("œuf", "latin9 iso8859_15 latin10"),
        ("мир", "cp1251 koi8_r cp866 mac-cyrillic iso8859_5"),
        ("日本語", "cp932 shift-jis sjis euc_jp eucjp iso2022_jp"),
        ("中文", "cp936 gb2312 gb18030 cp950 big5hkscs"),
        ("한글", "cp949 euc_kr euckr"),
        ("ไทย", "cp874 tis_620"),
    ],
)
def test_an_encoding_may_be_spelled_as_in_python(read, word, names):
    for name in names.split():
        saved = f"x,k\n1,{word}\n".encode(name)
        assert read(saved, format="csv", encoding=name)[0]["k"] == word, name


def test_a_compressed_row_of_totals_gets_its_warning(read):
    with pytest.warns(rowmap.RowmapWarning, match="line 4: this looks like a row of totals"):
        dataset = read(gzip.compress(b"k,x\na,1\nb,2\nTotal,3\n"), drop="k")
    assert dataset[:]["data"].tolist() == [[1], [2], [3]]


def test_a_row_with_more_words_than_the_header_does_not_displace_it(read):
    text = ",name,score\nr1,ann,absent\nr2,bob,2\nr3,cy,3\nr4,di,4\n"
    with pytest.raises(rowmap.SourceError, match='line 2, field "score": "absent" is not a number'):
        read(text)
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row"):
        assert list(read(text, on_error="skip")[:]["name"]) == ["bob", "cy", "di"]


@pytest.fixture
def read_two(tmp_path):
    def ingest(*texts, **options):
        for name, text in zip("ab", texts, strict=True):
            (tmp_path / f"{name}.csv").write_text(text)
        return rowmap.ingest(tmp_path / "*.csv", tmp_path / "cache", **options)

    return ingest


def test_a_line_that_is_left_out_of_a_later_file_gets_a_warning(read_two):
    texts = "ann,1\nbob,2\n", "cy,absent\ndi,4\ned,5\n"
    with pytest.warns(rowmap.RowmapWarning, match="b.csv: line 1 was left out as a header"):
        assert list(read_two(*texts)[:]["field_0"]) == ["ann", "bob", "di", "ed"]
    assert len(read_two(*texts, header=False, na=["absent"])) == 5
    with pytest.warns(rowmap.RowmapWarning, match='b.csv: line 1, "cy", was passed over'):
        assert len(read_two(texts[0], "cy\ndi,4\ned,5\n")) == 4


def test_a_table_of_text_needs_its_header_in_every_file(read_two):
    first = "word,kind\nrun,verb\n"
    with pytest.warns(rowmap.RowmapWarning, match="a.csv: line 1 .* taken to name the fields"):
        assert list(read_two(first, "word,kind\nword,noun\n")[:]["kind"]) == ["verb", "noun"]
    with pytest.raises(rowmap.SourceError, match='b.csv, line 1, field 0: its header has "sky"'):
        read_two(first, "sky,noun\nred,adjective\n")


def test_like_takes_a_row_of_text_for_the_header_unasked_only_if_it_has_a_known_name(read):
    train = read("word,kind\nrun,verb\n", header=True)
    assert list(read("word,kind\nsky,noun\n", like=train.path)[:]["word"]) == ["sky"]
    with pytest.warns(rowmap.RowmapWarning, match="taken to name the fields"):
        assert len(read("sky,noun\nred,adjective\n", like=train.path)) == 1


def test_keep_holds_the_leading_zeros_of_any_code(read):
    rows = read("a,b,c\n008.45,-007,0.5\n250.01,12,-0.25\n", keep="a,b,c")[:]
    assert (list(rows["a"]), list(rows["b"])) == (["008.45", "250.01"], ["-007", "12"])
    assert rows["c"].tolist() == [0.5, -0.25]


@pytest.mark.parametrize("delimiter, options", [("\x01", {}), ("\x02", {"format": "csv"})])
def test_a_control_character_may_be_the_delimiter(read, delimiter, options):
    assert read(table(delimiter), delimiter=delimiter, **options)[:]["data"].tolist() == NUMBERS
