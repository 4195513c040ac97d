"""Bad text is refused by line, field and way out; skipping it loses nothing else."""

import gzip
import random

import pytest

import rowmap

pytestmark = pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")


@pytest.fixture
def read(tmp_path):
    def ingest(text, **options):
        (tmp_path / "rows").write_bytes(text if isinstance(text, bytes) else text.encode())
        return rowmap.ingest(tmp_path / "rows", tmp_path / "cache", **options)

    return ingest


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n3,oops\n", {}, 'line 3, field "b": "oops" is not a number.*--keep "b"'),
        ("1,2\n" * 3000 + "3,12abc\n", {}, "line 3001, field 1: .*--na"),
        ("a,b\n1,2\n3,4\n5,x\n", {"label": "b"}, 'line 4.*--categorical "b"'),
        ("id,5,7\n1,2,3\n4,5,6\n", {}, "line 1, field 0: .*--header yes"),
        ("#DIV/0!,2\n3,4\n5,6\n", {}, "line 1, field 0"),
        ("a,b\n(1.5),2\n(3),4\n5,6\n", {}, 'line 2, field "a"'),
        ("a,b\n" + "1,-\n" * 1100 + "1,2\n" * 2000, {}, 'line 2, field "b": .*--na'),
        ("a,b\n1,2\n" + "1,-\n1,None\n" * 9, {"header": True}, 'line 3, field "b": .*--na'),
        ("a,b\nmm,kg\n1,2\n3,4\n", {}, 'line 2, field "a"'),
        ("a,b\n1,2\na,b\n3,4\n5,6\n", {}, 'line 3, field "a"'),
        ("a;b\n1,234;2\n5,678;3\n", {}, 'line 2, field "a": .*--decimal'),
        ("a;b\n1,5;2,5\n1.234;3\n", {}, 'line 3, field "a": .*--decimal'),
        ("mass\n1,5\n2,25\n", {}, "line 1: .*--decimal , .*--delimiter ,"),
        ("a\n25130987\n", {}, "line 2.*does not fit f32.*--dtype f64.*--keep"),
        ("a\n9007199254740993\n", {"dtype": "f64"}, "does not fit f64; give --keep"),
        ("a\n1e39\n", {}, "does not fit f32"),
        ("a\n1e999\n", {"dtype": "f64"}, "does not fit f64"),
        ("a\n70000.5\n", {"dtype": "f16"}, "does not fit f16"),
        ("1,2\n3,256\n", {"dtype": "u8"}, "line 2, field 1: .*does not fit u8"),
        ("1,2\n3,1.5\n", {"dtype": "i32"}, "does not fit i32"),
        ("1,0\n1,2\n", {"dtype": "bool"}, "does not fit bool"),
        ("1,2\n,4\n", {"dtype": "i64"}, "line 2, field 0: the value is missing"),
        ("1,2,\n" * 2000 + "1,2,3\n", {"label": -1}, "line 2001: it has 3 fields"),
        ("1,2,3\n4,5\n6,7,8\n", {}, "line 2: it has 2 fields.*most rows have 3"),
        ("1,2\n4,5,6\n7,8,9\n", {}, "line 1: it has 2 fields"),
        ("a,b\n1,2,3\n4,5,6\n", {}, "line 2: it has 3 fields.*the header has 2.*--header yes"),
        ('a,b\n1,x\n2,"cut sho', {}, 'line 3, field "b": a quote opens it'),
        (b"a,b\n1,x\n2,caf\xe9\n", {}, 'line 3, field "b": .*--encoding'),
        (b"a,b\n1,x\n2,caf\xe9\n", {"encoding": "shift_jis"}, "line 3: .*not Shift_JIS"),
        (b"a,\xe9\n1,2\n", {}, "line 1: .*--encoding"),
        ("1,2,3\n", {"shape": (2, 2)}, r"3 numeric fields, but --shape \[2, 2\] holds 4"),
        ("a,b\n", {}, "holds no rows"),
        ("\n \n", {}, "holds no rows"),
        ("<!DOCTYPE html>\n<title>404</title>\n", {}, "not recognised"),
        (bytes(range(256)), {}, "not recognised"),
        ("1,2\n3,4\n".encode("utf-16-le"), {"format": "csv"}, "--encoding utf-16le"),
        (gzip.compress(b"1,2\n" * 99_999, mtime=0)[:-4], {}, "cut short"),
        ("1 1:1\n0 3:1 2:1\n", {}, "line 2, field 2: .*--sort-indices"),
        ("1 3:1 2:1 3:5\n", {"sort_indices": True}, "line 1, field 3: .*twice"),
        ("1 1:1\n0 -2:1\n", {}, 'line 2, field "-2:1": an index'),
        ("1 1:1\n0 2147483647:1\n", {}, "line 2.*0 to 2147483646"),
        ("1 1:1\n0 2:", {}, 'line 2, field "2:"'),
        ("1 1:1\n0 2:0,5\n", {}, '"0,5" is not a number'),
        ("1 1:1\n0 2:25130987\n", {}, "does not fit f32; give --dtype f64"),
        ("1 1:1\ncat 2:1\n", {}, 'line 2, field "label"'),
        ("1 1:1\n1:0.5 2:1\n", {}, 'line 2, field "label": .*weighted'),
        ("1 qid:1 1:1\n0 qid:x 2:1\n", {}, 'line 2, field "qid"'),
        ("2 9 3\n1 1:1\n0 2:1\n", {}, "line 1.*--skip-rows"),
        ("1 1:1\n0 0:1\n", {"index_base": 1}, "line 2, field 0: .*--index-base 0"),
        ("1 1:1\n0 5:1\n", {"width": 4}, "line 2, field 5: .*--width 5"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_fault_is_named_with_its_place_and_the_way_out(read, text, options, message):
    with pytest.raises(rowmap.SourceError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    "options",
    [{"delimiter": '"'}, {"decimal": ";"}, {"encoding": "x"}, {"label": "c"}, {"label_shape": [2]}],
)
def test_options_that_make_no_sense_are_refused(read, options):
    with pytest.raises(rowmap.UsageError):
        read("a,b\n1,2\n", **options)


def test_files_whose_headers_differ_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "b.csv").write_text("y,x\n3,4\n")
    with pytest.raises(rowmap.SourceError, match='b.csv, line 1, field 0: its header has "y"'):
        rowmap.ingest(tmp_path / "*.csv", tmp_path / "cache")


def test_a_label_file_of_several_fields_says_how_to_name_the_label(read, tmp_path):
    (tmp_path / "labels").write_text("kind,weight\ncat,1\ndog,2\n")
    with pytest.raises(rowmap.SourceError, match='line 2, field "kind": .*name it "label"'):
        read("1,2\n3,4\n", labels=tmp_path / "labels")


@pytest.mark.parametrize("labels", ["1\n", "1\n2\n3\n"])
def test_a_label_file_of_another_length_is_refused(read, tmp_path, labels):
    (tmp_path / "labels").write_text(labels)
    with pytest.raises(rowmap.SourceError, match="labels?, but .* has 2 rows"):
        read("1,2\n\n3,4\n", labels=tmp_path / "labels")


@pytest.mark.parametrize(
    ("start", "filler", "message"),
    [
        (b"", b"1," * (1 << 20) + b"1\n", "1048577 fields; the limit is 1048576"),
        (b'a,b\n1,"', b"x" * 63 + b"\n", "line 2: .*limit of 64 MiB.*never closed"),
    ],
    ids=["fields", "bytes"],
)
def test_limits_are_stated_when_they_are_passed(read, start, filler, message):
    with pytest.raises(rowmap.SourceError, match=message):
        read(start + filler * (1 << 20 if start else 1), delimiter=",")


@pytest.mark.parametrize(
    ("good", "faults"),
    [
        ("{0},t{0},1.5", ["7,t,oops", "7,t", "7,t,1,1", '7,"t,1', "x,t,1", "7,t,1e99"]),
        ("1 1:{0} 2:1.5", ["1 9:1 99:x", "1 2:1 1:1", "0.5 7", "x 0:1", "1,2 qid:1 1:"]),
    ],
    ids=["csv", "libsvm"],
)
@pytest.mark.parametrize("cuts", [{}, {"shard_size": 2000, "threads": 4}])
def test_the_first_fault_is_reported_and_skipping_keeps_the_rest(
    read, tmp_path, good, faults, cuts
):
    lines = [good.format(row) for row in range(2000)]
    bad = {500 + 250 * at: fault for at, fault in enumerate(faults)}
    text = "\n".join(bad.get(row, line) for row, line in enumerate(lines))
    with pytest.raises(rowmap.SourceError) as caught:
        read(text, **cuts)
    assert caught.value.line == 501

    (tmp_path / "labels").write_text("\n".join(map(str, range(2000))))
    dataset = read(text, on_error="skip", labels=tmp_path / "labels", **cuts)
    kept, rows = [row for row in range(2000) if row not in bad], dataset[:]
    data = rows["data"].toarray() if ":" in good else rows["data"]
    assert data.tolist() == [[row, 1.5] for row in kept]
    assert rows["label"].tolist() == kept
    assert ":" in good or list(rows["field_1"]) == [f"t{row}" for row in kept]
    report = dataset.info()["ingests"][0]
    assert [skipped["line"] - 1 for skipped in report["skipped_rows"]] == list(bad)


@pytest.mark.parametrize("form", ["csv", "libsvm"])
def test_any_bytes_give_rows_or_an_error(read, form):
    draw, outcomes = random.Random(1), set()
    pieces = [*'012.,;:-"# \t\n\n\r', "1 2:3", "qid:", "NA", "x", "\xff", "e9", "sep="]
    for _ in range(300):
        text = "".join(draw.choices(pieces, k=draw.randrange(1, 40))).encode("latin1")
        try:
            dataset = read(text, format=form, on_error="skip")
            outcomes.add(len(dataset[:].indices) == len(dataset))
        except rowmap.SourceError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_an_error_holds_the_fields_own_name(read):
    with pytest.raises(rowmap.SourceError) as raised:
        read("a,net weight\n1,2\n3,4\n5,oops\n")
    assert (raised.value.line, raised.value.field) == (4, "net weight")
