"""A cache is fresh by whatever path its sources are reached, and only if it holds their rows."""

import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from provenance import as_release_1, edit_provenance, forget

import rowmap

pytestmark = pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")

AS_A_USER = """
import json, os, sys, warnings
import rowmap
if os.getuid() == 0:
    os.setuid(65534)
with warnings.catch_warnings(record=True) as said:
    warnings.simplefilter("always")
    try:
        rows = len(rowmap.ingest(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3])))
        print(json.dumps([rows, " ".join(str(it.message) for it in said)]))
    except rowmap.FileError as error:
        print(json.dumps([-error.errno, str(error)]))
"""


@pytest.fixture(autouse=True)
def project(monkeypatch):
    """A working folder that another user can enter, which pytest's own is not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        monkeypatch.chdir(folder)
        os.mkdir("p")
        np.save("p/x.npy", np.ones((3, 2)))
        yield


def read_only(source, cache, **options):
    for path in [Path(cache), *Path(cache).rglob("*")]:
        path.chmod(0o555)
    return as_a_user(source, cache, **options)


def as_a_user(source, cache, **options):
    """Ingests without root's rights. Returns the rows or minus the errno, and what was said."""
    command = [sys.executable, "-c", AS_A_USER, source, cache, json.dumps(options)]
    return tuple(json.loads(subprocess.check_output(command, timeout=60)))


def is_fresh(source, cache, **options):
    before = os.stat(f"{cache}/rowmap.index")
    rowmap.ingest(source, cache, **options)
    return os.path.samestat(before, os.stat(f"{cache}/rowmap.index"))


def image(path, shade=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (2, 2), shade).save(path, "BMP")


@pytest.mark.parametrize("record", ["whole", "without digests", "of release 1"])
@pytest.mark.parametrize("way", [os.symlink, os.rename])
def test_a_read_only_cache_is_fresh_by_another_path(way, record):
    np.save("p/y.npy", np.arange(3))
    rowmap.ingest("p/x.npy", "p/cache", labels="p/y.npy")
    if record == "of release 1":
        as_release_1("p/cache")
    elif record == "without digests":
        forget("p/cache", "digest")
    way("p", "q")
    rows, said = read_only("q/x.npy", "q/cache", labels="q/y.npy")
    assert rows == 3
    assert ("used as it stands" in said) == (way is os.rename and record == "of release 1")


def test_equal_content_is_fresh_where_a_digest_is_on_record():
    rowmap.ingest("p/x.npy", "cache")
    shutil.copy("p/x.npy", "copy.npy")
    os.utime("p/x.npy", (1, 1))
    assert is_fresh("p/x.npy", "cache") and is_fresh("copy.npy", "cache")
    assert rowmap.open("cache").info().status == "fresh"
    forget("cache", "digest")
    assert not is_fresh("p/x.npy", "cache")


def touched():
    os.utime("p/x.npy", (1, 1))
    return "p"


def copied():
    shutil.copytree("p", "q", copy_function=shutil.copy)
    shutil.rmtree("p")
    return "q"


def renamed():
    os.rename("p", "q")
    return "q"


@pytest.mark.parametrize("way", [touched, copied, renamed])
def test_a_fresh_cache_follows_its_sources(way):
    rowmap.ingest("p", "cache")
    source = way()
    assert is_fresh(source, "cache") and rowmap.open("cache").info().status == "fresh"
    shutil.rmtree("cache/shards")
    assert rowmap.repair("cache").shards_rebuilt == 1
    np.save(f"{source}/y.npy", np.zeros((1, 2)))
    assert len(rowmap.ingest(source, "cache", append=True)) == 4


@pytest.mark.parametrize("way", [touched, copied, renamed])
def test_one_that_cannot_be_written_is_fresh_all_the_same(way):
    rowmap.ingest("p", "cache")
    assert read_only(way(), "cache") == (3, "")


def test_it_follows_labels_and_a_lists_images_too():
    image("p/a.bmp")
    Path("all.lst").write_text("0\t1\ta.bmp\n1\t1\tmissing.bmp\n")
    np.save("p/y.npy", np.arange(2))
    rowmap.ingest("all.lst", "cache", root="p", labels="p/y.npy", on_error="skip")
    copied()
    assert is_fresh("all.lst", "cache", root="q", labels="q/y.npy", on_error="skip")
    assert rowmap.open("cache").info().status == "fresh"
    shutil.rmtree("cache/shards")
    assert rowmap.repair("cache").shards_rebuilt == 1


@pytest.mark.parametrize("digests", [True, False])
def test_a_twin_with_the_same_size_and_times_is_not_fresh(digests):
    np.save("p/twin.npy", np.zeros((3, 2)))
    os.symlink("p/x.npy", "current.npy")
    rowmap.ingest("current.npy", "cache")
    about = os.stat("p/twin.npy")

    def same_tick(fields):
        if "changed" in fields:
            fields["modified"] = divmod(about.st_mtime_ns, 10**9)
            fields["changed"] = divmod(about.st_ctime_ns, 10**9)
            if "id" not in fields:
                pytest.skip("the temporary folder is not on a disk")

    edit_provenance("cache", same_tick)
    if not digests:
        forget("cache", "digest")
    os.unlink("current.npy")
    os.symlink("p/twin.npy", "current.npy")
    assert not np.any(rowmap.ingest("current.npy", "cache")["data"])


def test_a_stale_cache_that_cannot_be_written_says_why():
    rowmap.ingest("p/x.npy", "cache")
    np.save("p/more.npy", np.ones((1, 2)))
    cases = [
        ("p/x.npy", {"dtype": "f32"}, "it was made with another --dtype"),
        ("p", {}, "more.npy is new"),
        ("p/more.npy", {}, "more.npy differs from"),
        ("p/more.npy", {"append": True}, "more.npy is not yet in it"),
    ]
    for source, options, reason in cases:
        code, said = read_only(source, "cache", **options)
        assert code == -errno.EACCES and "the cache is stale" in said and reason in said
    np.save("p/x.npy", np.zeros((3, 2)))
    assert "x.npy has changed" in read_only("p/x.npy", "cache")[1]


def test_a_folder_that_is_skipped_need_not_be_readable():
    for name in ".git", "_metadata", "lost+found":
        os.mkdir(f"p/{name}", 0)
    os.mkdir("out")
    os.chmod("out", 0o777)
    assert as_a_user("p", "out/cache")[0] == 3
    os.mkdir("p/more", 0)
    code, said = as_a_user("p", "out/cache")
    assert code == -errno.EACCES and "p/more" in said


def test_names_that_become_classes_count():
    image("photos/cat/a.bmp")
    image("photos/dog/a.bmp", 9)
    os.symlink("photos", "mount")
    rowmap.ingest("photos", "cache")
    assert is_fresh("mount", "cache")
    os.rename("photos/dog", "photos/fox")
    assert rowmap.ingest("photos", "cache").classes == ["cat", "fox"]

    rowmap.ingest(["photos/cat", "photos/fox"], "given")
    assert is_fresh(["mount/cat", "mount/fox"], "given")
    os.symlink("fox", "photos/wolf")
    assert rowmap.ingest(["photos/cat", "photos/wolf"], "given").classes == ["cat", "wolf"]

    rowmap.ingest("photos/fox", "one", like="cache")
    assert rowmap.ingest("photos/wolf", "one", like="cache").classes == ["cat", "fox", "wolf"]


def test_a_list_is_fresh_only_with_the_same_images():
    image("p/a.bmp")
    image("other/a.bmp", 9)
    Path("p/all.lst").write_text("0\t1\ta.bmp\n")
    os.symlink("p", "mount")
    os.symlink("../p/all.lst", "other/all.lst")
    rowmap.ingest("p/all.lst", "cache")
    assert is_fresh("mount/all.lst", "cache") and is_fresh("other/all.lst", "cache", root="mount")
    assert rowmap.ingest("other/all.lst", "cache")[0]["data"] == Path("other/a.bmp").read_bytes()


@pytest.mark.parametrize("release_1", [False, True])
@pytest.mark.parametrize("missing", ["b.bmp", "sub\\b.bmp"])
def test_a_skipped_missing_image_makes_the_cache_stale_when_it_appears(missing, release_1):
    image("p/a.bmp")
    Path("p/all.lst").write_text(f"0\t1\t{missing}\n1\t0\ta.bmp\nrubbish\n")
    assert len(rowmap.ingest("p/all.lst", "cache", on_error="skip")) == 1
    if release_1:
        as_release_1("cache")
    assert is_fresh("p/all.lst", "cache", on_error="skip")
    assert rowmap.open("cache").info().status == "fresh"
    image("p/" + missing.replace("\\", "/"))
    assert rowmap.open("cache").info().reason.endswith("b.bmp is new")
    assert len(rowmap.ingest("p/all.lst", "cache", on_error="skip")) == 2


def test_so_does_an_image_that_takes_the_missing_ones_name():
    image("p/cat/a.bmp")
    Path("p/all.lst").write_text("0\t0\tcat/a.bmp\n1\t1\tdog/a.bmp\n")
    os.symlink("p", "mount")
    assert rowmap.ingest("p/all.lst", "cache", on_error="skip")[0]["label"] == 0
    assert is_fresh("mount/all.lst", "cache", on_error="skip")
    os.rename("p/cat", "p/dog")
    assert rowmap.ingest("p/all.lst", "cache", on_error="skip")[0]["label"] == 1


def test_so_does_an_image_behind_a_broken_link():
    image("photos/a.bmp")
    os.symlink("../later.bmp", "photos/b.bmp")
    with pytest.raises(rowmap.NotFoundError, match="b.bmp"):
        rowmap.ingest("photos", "cache")
    assert rowmap.ingest("photos", "cache", on_error="skip").info().ingests[0]["skipped"] == 1
    assert is_fresh("photos", "cache", on_error="skip")
    shutil.rmtree("cache/shards")
    assert rowmap.repair("cache").shards_rebuilt == 1
    image("later.bmp")
    assert rowmap.open("cache").info().status == "stale"
    assert len(rowmap.ingest("photos", "cache", on_error="skip")) == 2


def test_so_do_the_names_of_cifars_classes():
    Path("p/data_batch_1.bin").write_bytes(bytes(3073))
    assert rowmap.ingest("p/data_batch_1.bin", "cache").classes == []
    Path("p/batches.meta.txt").write_text("\n".join("abcdefghij"))
    assert rowmap.ingest("p/data_batch_1.bin", "cache").classes == list("abcdefghij")
