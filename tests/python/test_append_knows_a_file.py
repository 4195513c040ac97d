"""--append knows a file by any path, never by content alone, and says when it cannot tell."""

import json
import os
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from provenance import as_release_1, edit_provenance, forget

import rowmap


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("p/raw")
    os.mkdir("p/scripts")
    day("p/raw/day1.csv", 100)
    rowmap.ingest("p/raw", "p/cache", label="label")


def day(path, rows, start=0):
    lines = [f"{start + row},c{row % 3}\n" for row in range(rows)]
    Path(path).write_text("a,label\n" + "".join(lines))


def append(source, cache="p/cache", **options):
    """The number of rows, and the warnings as one text."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        rows = len(rowmap.ingest(source, cache, append=True, **options))
    return rows, "\n".join(str(it.message) for it in said)


def link():
    os.symlink("p", "q")
    return "q/raw", "q/cache"


def hard_link():
    shutil.copytree("p/raw", "linked", copy_function=os.link)
    return "linked", "p/cache"


def renamed_folder():
    os.rename("p/raw", "p/old")
    return "p/old", "p/cache"


def renamed_file():
    os.rename("p/raw/day1.csv", "p/raw/archived.csv")
    return "p/raw", "p/cache"


def moved():
    os.rename("p", "q")
    return "q/raw", "q/cache"


def copied_with_times():
    shutil.copytree("p", "q")
    return "q/raw", "q/cache"


def copied():
    shutil.copytree("p", "q", copy_function=shutil.copy)
    return "q/raw", "q/cache"


def moved_to_another_disk():
    copied_with_times()
    shutil.rmtree("p")
    return "q/raw", "q/cache"


def dots():
    return "p/scripts/../raw", "p/cache"


WAYS = [link, dots, hard_link, renamed_folder, moved]
HARDER_WAYS = [renamed_file, copied, copied_with_times, moved_to_another_disk]


@pytest.mark.parametrize("way", WAYS + HARDER_WAYS)
def test_a_file_is_known_by_another_path(way):
    day("p/raw/day2.csv", 10)
    source, cache = way()
    for _ in range(2):
        rows, said = append(source, cache)
        assert rows == 110 and "already holds" in said and "was added" not in said


@pytest.mark.parametrize("way", WAYS + HARDER_WAYS)
def test_a_cache_of_release_1_knows_it_or_warns(way):
    as_release_1("p/cache")
    day("p/raw/day2.csv", 10)
    rows, said = append(*way())
    if way in WAYS:
        assert rows == 110
    else:
        assert rows == 210 and "may be a copy of" in said


@pytest.mark.parametrize(
    ("accident", "rows", "words"),
    [
        (lambda: None, 100, "was taken for"),
        (lambda: shutil.rmtree("p"), 200, "may be a copy of"),
        (lambda: os.replace("other.csv", "q/raw/day1.csv"), 200, "was ingested before"),
    ],
)
def test_a_copy_that_has_no_digest_is_compared_with_its_original(accident, rows, words):
    forget("p/cache", "digest")
    Path("other.csv").write_text(Path("p/raw/day1.csv").read_text().replace("99", "77"))
    source, cache = copied()
    accident()
    found, said = append(source, cache)
    assert found == rows and words in said


def test_a_project_that_has_moved_is_fresh_and_can_be_repaired():
    day("p/raw/day2.csv", 10)
    append(*moved())
    assert rowmap.open("q/cache").info().status == "fresh"
    for shard in Path("q/cache/shards").iterdir():
        shard.unlink()
    assert rowmap.repair("q/cache").shards_rebuilt == 2
    day("q/raw/day3.csv", 5)
    assert rowmap.open("q/cache").info().reason.endswith("q/raw/day3.csv is new")


def test_equal_content_is_another_file():
    day("p/raw/day2.csv", 100)
    assert append("p/raw/day2.csv") == (200, "")


def test_a_copy_without_the_cache_is_added_with_a_warning():
    shutil.copytree("p/raw", "backup")
    rows, said = append("backup")
    assert rows == 200 and "backup/day1.csv was added, but may be a copy of" in said


def test_a_file_of_the_same_name_and_size_with_other_bytes_is_new():
    os.mkdir("other")
    Path("other/day1.csv").write_text(Path("p/raw/day1.csv").read_text().replace("99", "77"))
    assert append("other") == (200, "")


def test_a_reused_inode_number_is_another_file():
    day("day2.csv", 100, start=1)
    about = os.stat("day2.csv")

    def reuse(fields):
        if "id" in fields:
            fields["id"]["inode"] = about.st_ino

    edit_provenance("p/cache", reuse)
    assert append("day2.csv") == (200, "")


def test_a_cache_that_moves_alone_does_not_take_its_new_neighbour_for_its_source():
    os.makedirs("q/raw")
    day("q/raw/day1.csv", 100)
    os.rename("p/cache", "q/cache")
    assert append("q/raw", "q/cache")[0] == 200


@pytest.mark.parametrize("release_1", [False, True])
def test_a_file_that_has_grown_is_noticed_through_a_link(release_1):
    if release_1:
        as_release_1("p/cache")
    day("p/raw/day1.csv", 101)
    rows, said = append(*link())
    assert rows == 201 and "was ingested before" in said


def test_other_bytes_of_the_same_size_and_time_are_added():
    path = Path("p/raw/day1.csv")
    about = path.stat()
    path.write_text(path.read_text().replace("99", "77"))
    os.utime(path, ns=(about.st_atime_ns, about.st_mtime_ns))
    assert append("p/raw")[0] == 200


def test_two_paths_to_a_new_file_add_it_once():
    day("p/raw/day2.csv", 10)
    os.symlink("day2.csv", "p/raw/latest.csv")
    rows, said = append("p/raw")
    assert rows == 110 and "latest.csv is the same file as" in said
    assert append("p/raw")[0] == append("p/raw", "new", label="label")[0] == 110


def test_an_image_that_is_linked_into_two_classes_is_in_both():
    for name in "first/cat", "more/cat", "more/dog":
        os.makedirs(name)
    Image.new("L", (2, 2)).save("first/cat/a.png")
    Image.new("L", (2, 2), 9).save("more/cat/b.png")
    os.link("more/cat/b.png", "more/dog/b.png")
    assert [append(source, "images")[0] for source in ("first", "more")] == [1, 3]


def test_an_open_dataset_that_is_made_again_with_equal_rows_is_another():
    for rows in 2, 4:
        assert append(rowmap.ingest({"data": [1, 2]}, "today"), "all")[0] == rows
    assert append(rowmap.open("today"), "all")[0] == 4


@pytest.mark.parametrize("name", ["README", "notes.md", "plot.py"])
def test_a_new_note_adds_nothing(name):
    day("p/raw/day2.csv", 10)
    append("p/raw")
    Path("p/raw", name).write_text("Daily logs\n")
    rows, said = append("p/raw")
    assert rows == 110 and "passed over" in said and name in said
    assert rowmap.open("p/cache").info().status == "fresh"


def test_an_append_does_not_record_again_what_a_shell_names_again():
    for number in range(2, 6):
        day(f"{number}.csv", number)
        append(sorted(Path().glob("*.csv")))
    info = rowmap.open("p/cache").info()
    assert [len(ingest["sources"]) for ingest in info.ingests] == [1] * 5
    assert info.status == "fresh"


@pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
def test_appended_rows_that_come_by_another_path_are_not_lost():
    day("p/raw/day2.csv", 10)
    append("p/raw")
    assert len(rowmap.ingest(*link(), label="label")) == 110


def metadata_bytes(cache):
    return sum(path.stat().st_size for path in Path(cache).glob("meta/*"))


@pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")
@pytest.mark.parametrize("kind", ["csv", "jsonl", "labels", "program"])
def test_an_append_records_no_more_for_a_cache_of_many_classes(kind):
    def add(number, classes, **options):
        rows = [{"a": number, "label": name} for name in classes]
        source = Path(f"{number}.{'jsonl' if kind == 'jsonl' else 'csv'}")
        if kind == "jsonl":
            source.write_text("".join(json.dumps(row) + "\n" for row in rows))
        elif kind == "labels":
            source.write_text("a\n" + f"{number}\n" * len(rows))
            options |= {"labels": Path(f"labels{number}.csv"), "header": True}
            options["labels"].write_text("\n".join(["label", *classes]))
        else:
            source.write_text("a,label\n" + "".join(f"{number},{name}\n" for name in classes))
        options |= {} if kind == "labels" else {"label": "label"}
        return rowmap.ingest(rows if kind == "program" else source, "c", **options)

    add(0, [f"class_number_{n:06}" for n in range(1000)])
    sizes = []
    for number in range(1, 13):
        dataset = add(number, [f"new{number}", "class_number_000007"], append=True)
        sizes.append(metadata_bytes("c"))
    # The names of the classes take 22 kB, and there are two versions' records.
    assert (sizes[-1] - sizes[1]) / 10 < 8000
    if kind != "program":
        checksum = dataset.checksum()
        shutil.rmtree("c/shards")
        assert rowmap.repair("c").shards_rebuilt == 13
        assert rowmap.checksum("c") == checksum


def test_appends_share_the_record_of_many_columns():
    sizes = []
    for number in range(6):
        row = {f"a_long_name_for_field_{n}": number for n in range(200)}
        Path(f"{number}.jsonl").write_text(json.dumps(row))
        rowmap.ingest(f"{number}.jsonl", "c", append=True)
        sizes.append(max(path.stat().st_size for path in Path("c").glob("meta/*.provenance")))
    assert sizes[5] - sizes[4] < sizes[0] / 20


@pytest.mark.filterwarnings("error::rowmap.RowmapWarning")
def test_readers_of_earlier_versions_keep_their_rows_and_their_record():
    versions = [rowmap.open("p/cache")]
    for number in range(2, 7):
        day(f"{number}.csv", number)
        versions.append(rowmap.ingest(f"{number}.csv", "p/cache", append=True))
    assert len(list(Path("p/cache").glob("meta/*.provenance"))) == 2
    for count, dataset in enumerate(pickle.loads(pickle.dumps(versions)), 1):
        rows = [100, 2, 3, 4, 5, 6][:count]
        assert [ingest["rows"] for ingest in dataset.info().ingests] == rows
        assert len(np.asarray(dataset["data"])) == dataset.verify().rows == sum(rows)
