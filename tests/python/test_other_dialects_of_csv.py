"""Quotes that are text, long delimiters, and headers that lack the first field's name."""

import csv
import io
import random
import warnings

import pandas as pd
import pytest
from image_sources import picture
from tables import columns_of

import rowmap

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")

QUOTED = ['"opens', "between", 'closes"', '"whole"', '"a ""b"""', '""', '5" disk']


@pytest.mark.parametrize("delimiter", ["\t", "|", "::", ","])
@pytest.mark.parametrize("cuts", [{}, {"shard_size": 300}])
def test_quote_none_keeps_every_quote(read, delimiter, cuts):
    text = "".join(f"{it}{delimiter}{n}\n" for n, it in enumerate(["say", *QUOTED * 30]))
    text = text.replace("0", "label", 1)
    ours = read(text, label="label", quote="none", delimiter=delimiter, **cuts)
    assert columns_of(ours) == {"label": list(range(1, 211)), "say": QUOTED * 30}
    assert columns_of(read(text, like=ours)) == columns_of(ours)


@pytest.mark.parametrize("delimiter", ["\t", "|", "::"])
@pytest.mark.parametrize("rows", ['1,"a,b\n2,c,d\n3,e",f\n', '1,"a,b\n2,c,d"\n3,e,f\n'])
def test_quotes_that_swallow_rows_name_the_flag(read, delimiter, rows):
    text = f"n,x,y\n0,p,q\n{rows}4,r,s\n5,t,u\n".replace(",", delimiter)
    with pytest.raises((rowmap.SourceError, rowmap.RowmapWarning), match="line 3.*--quote none"):
        read(text, delimiter=delimiter)
    assert len(read(text, delimiter=delimiter, quote="none")) == 6


@pytest.mark.parametrize("delimiter", ["::", "||", " +++$+++ ", "\t\t", "§", ", "])
@pytest.mark.parametrize("cuts", [{}, {"shard_size": 400, "threads": 3}])
def test_a_long_delimiter_gives_what_a_comma_gives(read, delimiter, cuts):
    draw, comma = random.Random(0), io.StringIO()
    words = ["Alien: Earth", "a|b", f'x{delimiter}"y"\nz', "plain", "10:30 sharp"]
    rows = [["n", "title", "score", "note"]]
    rows += [[n, draw.choice(words), draw.random(), draw.choice(words)] for n in range(200)]
    csv.writer(comma).writerows(rows)

    def cell(value):
        return '"' + value.replace('"', '""') + '"' if "\n" in str(value) else str(value)

    text = "".join(delimiter.join(map(cell, row)) + "\r\n" for row in rows)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*joins lines")
        ours = read(text, delimiter=delimiter, **cuts)
    assert columns_of(ours) == columns_of(read(comma.getvalue()))


@pytest.mark.parametrize(
    "text",
    [
        "1::1193::5\n1::661::3\n1::661::3\n",
        "1::Toy Story (1995)::Animation|Comedy\n2::Heat (1995)::Crime|Drama|War\n3::Up, Up::Kids\n",
    ],
)
def test_double_colons_are_noticed(tmp_path, cache, cli, text):
    (tmp_path / "a.dat").write_text(text)
    with pytest.raises((rowmap.SourceError, rowmap.RowmapWarning), match="--delimiter '::'"):
        warnings.filterwarnings("ignore", "(?!.*--delimiter)")
        rowmap.ingest(tmp_path / "a.dat", cache)
    cli("ingest", tmp_path / "a.dat", "-o", cache, "--delimiter", "::", "--quote", "none")
    assert len(rowmap.open(cache)) == 3


@pytest.mark.parametrize("delimiter", ["", r"\s+", "comma", '","', "a\nb", ":" * 33])
def test_a_delimiter_that_cannot_be_meant_is_refused(read, delimiter):
    with pytest.raises(rowmap.UsageError, match="--delimiter"):
        read("a,b\n1,2\n", delimiter=delimiter)


def test_a_long_delimiter_is_called_by_its_flag(read):
    with pytest.raises(rowmap.UsageError, match="^--delimiter does not apply"):
        read('{"a": 1}', delimiter="::")


@pytest.mark.parametrize(
    "text, delimiter",
    [
        ('"x" "y"\n"1" 0.5 2\n"2" 1.5 4\n"3" 2.5 6\n', " "),
        ('"x","y"\n"9",0.5,2\n"4",1.5,4\n"7",2.5,6\n', ","),
        ("x\ty\n1\t0.5\t2\n2\t1.5\t4\n3\t2.5\t6\n", "\t"),
        ("x;y\nFiat 128;0.5;2\nValiant;1.5;4\nDino;2.5;6\n", ";"),
    ],
)
def test_row_names_are_read_as_pandas_reads_them(read, text, delimiter):
    theirs = pd.read_csv(io.StringIO(text), sep=delimiter)
    with pytest.warns(rowmap.RowmapWarning, match="one name fewer.*--header yes"):
        ours = read(text)
    assert list(ours.columns["data"].fields) == ["x", "y"]
    assert columns_of(ours) == {"data": theirs.values.tolist(), "field_0": list(theirs.index)}
    assert columns_of(read(text, header=True)) == columns_of(ours)
    assert columns_of(read(text, like=ours)) == columns_of(ours)


def test_a_first_field_that_is_unlike_names_needs_the_flag(read):
    text = "x,y\n7,1,2\n3,3,4\n"
    with pytest.raises(rowmap.SourceError, match="lacks only the first field's name.*--header yes"):
        read(text)
    assert read(text, header=True)[:]["data"].tolist() == [[1, 2], [3, 4]]


def test_a_stray_delimiter_in_most_rows_shifts_no_name(read):
    with pytest.raises(rowmap.SourceError, match="line 2: it has 3 fields"):
        read("who,n\nLee, A,1\nKim, B,2\nRay,3\n", header=True)


@pytest.mark.parametrize("first, column", [("", "field_0"), ("image_id ", "image_id")])
@pytest.mark.parametrize("options", [{}, {"skip_rows": 1}])
def test_a_count_above_the_header_is_passed_over(read, first, column, options):
    warnings.filterwarnings("ignore", ".*one name fewer")
    ours = read(f"2\r\n{first}5_o_Clock Hat \r\n01.jpg -1  1\r\n02.jpg  1 -1\r\n", **options)
    assert list(ours.columns["data"].fields) == ["5_o_Clock", "Hat"]
    assert columns_of(ours) == {"data": [[-1, 1], [1, -1]], column: ["01.jpg", "02.jpg"]}


@pytest.mark.parametrize(
    "table, options",
    [
        ("2\nHat Young\n2.png 1 -1\n1.png -1 1\n", {"header": True}),
        ('file::Hat::say\n2.png::1::"a\n1.png::-1::b"\n', {"delimiter": "::", "quote": "none"}),
        (
            "@relation r\n@attribute file string\n@attribute Hat real\n@data\n2.png,1\n1.png,-1\n",
            {},
        ),
    ],
)
def test_such_tables_are_joined_to_images(tmp_path, cache, table, options):
    (folder := tmp_path / "images").mkdir()
    for number in (1, 2):
        (folder / f"{number}.png").write_bytes(picture(number, 2, 2))
    (labels := tmp_path / "labels.txt").write_text(table)
    ours = rowmap.ingest(folder, cache, labels=labels, label="Hat", **options)
    assert ours[:]["label"].tolist() == [-1, 1]
