"""`--format text` keeps text as it is, and prose that lacks the flag is told of it."""

import gzip
import random
import warnings

import pytest

import rowmap

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")

LINES = ["", '"Well," she said,\tNA ', "", "", "# 1,5", " ", "é\u2028漢\x0c", "null"] * 60
CUTS = [{}, {"shard_size": 300, "threads": 3}]


def texts(dataset):
    assert list(dataset.columns) == ["text"]
    return list(dataset[:]["text"])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("cuts", CUTS)
def test_every_line_is_a_row(read, end, cuts):
    assert texts(read(end.join(LINES), format="text", **cuts)) == LINES
    assert texts(read(end.join(LINES) + end * 2, format="text", **cuts)) == [*LINES, ""]


def test_lines_are_those_of_hugging_faces_loader(read, tmp_path):
    datasets = pytest.importorskip("datasets")
    (path := tmp_path / "a.txt").write_bytes("\r\n".join([*LINES, ""]).encode())
    theirs = datasets.Dataset.from_text(str(path), cache_dir=str(tmp_path / "theirs"))
    assert texts(read(path.read_bytes(), format="text")) == list(theirs["text"])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("cuts", CUTS)
def test_blank_lines_separate_paragraphs(read, end, cuts):
    draw = random.Random(0)
    paragraphs = [end.join([f"  line {n} "] * draw.randint(1, 40)) for n in range(60)]
    gaps = [end * 2, end * 5, f"{end} \t{end}"]
    text = end + "".join(it + draw.choice(gaps) for it in paragraphs) + "last" + end
    assert texts(read(text, format="text", row="paragraph", **cuts)) == [*paragraphs, "last"]


@pytest.mark.parametrize("row", ["line", "paragraph", "file"])
def test_other_encodings_and_compression(read, row):
    for content, options in [
        ("café".encode("utf-8-sig"), {}),
        ("café".encode("utf-16"), {}),
        ("café".encode("latin1"), {"encoding": "latin1"}),
        ("café".encode("utf-16-le"), {"encoding": "utf-16le"}),
        (gzip.compress("café".encode()), {}),
    ]:
        assert texts(read(content, format="text", row=row, **options)) == ["café"]
    for content in ["café".encode("latin1"), "cafe".encode("utf-16-le")]:
        with pytest.raises(rowmap.SourceError, match="--encoding"):
            read(content, format="text", row=row)


def test_a_line_that_is_not_utf_8_is_named_or_skipped(read):
    content = b"a\n\n" * 400 + b"\xe9\nb\n"
    with pytest.raises(rowmap.SourceError, match="line 801: "):
        read(content, format="text", shard_size=300)
    with pytest.warns(rowmap.RowmapWarning, match="1 bad row"):
        assert texts(read(content, format="text", on_error="skip")) == ["a", ""] * 400 + ["b"]


@pytest.mark.parametrize("extension, store", [("txt", "arrow"), ("md", "parquet")])
def test_each_file_of_a_folder_is_a_row_also_when_appended(tmp_path, cache, cli, extension, store):
    (folder := tmp_path / "books").mkdir()
    books = ["\nOne.\r\n\r\nTwo.\n", "", "Three."]
    (folder / "README.md").write_text("Not a book.")
    for name, book in zip("abc", books, strict=True):
        (folder / f"{name}.{extension}").write_bytes(book.encode())
    cli("ingest", folder, "-o", cache, "--format", "text", "--row", "file", "--store", store)
    (folder / f"d.{extension}").write_text("Four.\nFive.")
    with pytest.warns(rowmap.RowmapWarning, match="already holds"):
        again = rowmap.ingest(folder, cache, format="text", append=True)
    assert texts(again) == [*books, "Four.\nFive."]


def test_a_note_that_appears_beside_the_text_is_not_appended(tmp_path, cache):
    (folder := tmp_path / "books").mkdir()
    (folder / "a.txt").write_text("One.")
    rowmap.ingest(folder, cache, format="text")
    (folder / "notes.md").write_text("Not a book.")
    with pytest.warns(rowmap.RowmapWarning):
        assert texts(rowmap.ingest(folder, cache, format="text", append=True)) == ["One."]


@pytest.mark.parametrize(
    "prose",
    [
        "It rained all day.\nNobody came to call.\nWe went to bed.\n",
        "It rained, and rained.\nNobody came, or wrote.\nWe slept, at last.\n",
        "It rained, and rained.\nNobody came.\nWe ate, drank, and slept.\n",
        "We had 3 hens in 1931.\nSo it goes.\nSo it goes.\n",
        '"Come in," she said.\n\n"No," he said, and left.\n',
        "All of it is on one line.",
    ],
)
def test_prose_without_the_format_is_told_of_it(read, prose):
    with pytest.raises((rowmap.SourceError, rowmap.RowmapWarning), match="--format text"):
        warnings.filterwarnings("ignore", "(?!.*--format text)")
        read(prose)
    assert texts(read(prose, format="text")) == prose.splitlines()


def test_refusals_say_how_to_read_a_corpus_of_one_line(tmp_path, cache):
    path = tmp_path / "corpus"
    path.write_text("some words")
    with pytest.raises(rowmap.UsageError, match="--row does not apply.*give --format text"):
        rowmap.ingest(path, cache, row="line")
    path.write_bytes(b"one " * ((16 << 20) + 1))
    with pytest.raises(rowmap.SourceError, match="64 MiB.*fold -s"):
        rowmap.ingest(path, cache, format="text")
