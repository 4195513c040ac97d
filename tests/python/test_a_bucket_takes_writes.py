"""Sources and caches in object stores: the right rows, few requests, and no guess after a fault."""

import contextlib
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from object_stores import ACCESS_KEY, SECRET_KEY
from PIL import Image
from proxy import flip_bits as flip_reply
from proxy import ignore_range, lose_reply, refuse, reset, stall

import rowmap
from rowmap import _native
from rowmap._storage import StorageScope

SMALL = {"shard_size": "16KiB"}
IMPATIENT = {"storage_options": {"retry_timeout": 0}}


@pytest.fixture(autouse=True)
def no_folder_is_named_like_a_scheme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROWMAP_LOCAL", str(tmp_path / "local-copy"))
    yield
    assert not list(tmp_path.glob("*:*"))


@pytest.fixture
def command(capfd):
    """Runs the command in this process, and returns what it printed."""

    def run(*arguments, status=0):
        found = _native.main(["rowmap", *map(str, arguments)])
        printed = "".join(capfd.readouterr())
        assert found == status, printed
        return printed

    return run


def csv(start, end):
    return "".join(["x,label\n", *(f"{n},{n % 3}\n" for n in range(start, end))]).encode()


def numbers(dataset):
    return dataset[:]["data"].ravel().astype(int).tolist()


def png(shade):
    Image.new("L", (4, 4), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def photos(bucket, count):
    """Puts images in three class folders, and returns the URL."""
    for n in range(count):
        bucket.put(f"photos/{'abc'[n % 3]}/{n:03}.png", png(n))
    return f"{bucket.url}/photos"


def array(path="rows.npy", rows=2000):
    """A source of several parts."""
    np.save(path, np.arange(rows * 8, dtype="f4").reshape(rows, 8))
    return path


def downloads(proxy, key=""):
    return [it for it in proxy.asked(key, "GET") if not it.query]


def is_listing(request):
    return "list-type" in request.query


def rich_cache():
    """It has a vocabulary, added columns, a checksum's record and tags of two versions."""
    for name, start in ("a", 0), ("b", 900):
        lines = (f"{n},c{n % 7}\n" for n in range(start, start + 900))
        Path(f"{name}.csv").write_text("".join(["x,city\n", *lines]))
    rowmap.ingest("a.csv", "rich", categorical="city", shard_size="4KiB").subset([5, 1]).tag("few")
    ds = rowmap.ingest("b.csv", "rich", categorical="city", append=True)
    ds.subset([7, 3]).add_columns({"score": np.array([1.5, 2.5])})
    rowmap.open("rich").tag("all")
    return rowmap.checksum("rich")


# Sources


def test_an_image_folder_costs_a_request_a_file_side_by_side(bucket, proxy, tmp_path):
    url, proxy.delay = photos(bucket, 60), 0.02
    ds = rowmap.ingest(url, "cache", threads=1)
    assert len(downloads(proxy)) == 60 and proxy.most_at_once > 8
    assert all("if-match" in it.headers for it in downloads(proxy))
    assert len(proxy.requests) < 60 + 25, proxy.requests
    local = rowmap.ingest(bucket.download("photos", tmp_path / "photos"), "local")
    assert ds.checksum() == local.checksum() and ds.classes == ["a", "b", "c"]

    # The same bytes have the same ETag, whenever they are put.
    bucket.put("photos/a/000.png", png(0))
    proxy.clear()
    assert rowmap.ingest(url, "cache").info().status == "fresh"
    assert not downloads(proxy) and len(proxy.requests) < 60, proxy.requests
    bucket.put("photos/a/000.png", png(1))
    assert "has changed" in str(ds.info())


def test_patterns_appends_and_joins_take_urls(bucket, proxy):
    for n in range(12):
        bucket.put(f"raw/{n:02}.csv", csv(10 * n, 10 * n + 10))
    raw, cache = f"{bucket.url}/raw", f"{bucket.url}/cache"
    ds = rowmap.ingest(f"{raw}/*.csv", cache, label="label")
    assert (numbers(ds), ds.url, len(downloads(proxy, "raw/"))) == (list(range(120)), cache, 12)
    proxy.clear()
    rowmap.ingest(f"{raw}/*.csv", Path(cache), label="label")
    assert not downloads(proxy, "raw/") and not proxy.asked(method="PUT")
    assert len(proxy.requests) < 30, proxy.requests

    bucket.put("raw/12.csv", csv(120, 130))
    with pytest.warns(rowmap.RowmapWarning, match="already holds 12"):
        ds = rowmap.ingest(raw, cache, label="label", append=True)
    assert numbers(ds) == list(range(130)) and ds.info().status == "fresh"
    bucket.put("labels.csv", b"7\n" * 20)
    labels = f"{bucket.url}/labels.csv"
    joined = rowmap.ingest(f"{raw}/{{00,01}}.csv", f"{cache}2", drop="label", labels=labels)
    assert joined[:]["label"].ravel().tolist() == [7] * 20
    assert not [key for key in bucket.keys("cache") if "tmp" in key or "receipt" in key]
    assert numbers(rowmap.ingest(f"{raw}/03.csv", "like", label="label", like=cache))[0] == 30
    assert numbers(rowmap.ingest(cache, "again")) == list(range(130))


def test_small_tables_are_fetched_once_and_side_by_side(bucket, proxy):
    for n in range(60):
        bucket.put(f"raw/{n:02}.npy", Path(array(rows=50)).read_bytes())
    proxy.delay = 0.02
    assert len(rowmap.ingest(f"{bucket.url}/raw/*.npy", "cache", threads=1)) == 3000
    assert len(downloads(proxy)) == 60 and proxy.most_at_once > 8 and len(proxy.requests) < 70


def test_a_large_file_and_an_archive_are_fetched_once(bucket, proxy):
    bucket.put("rows.npy", content := Path(array(rows=200_000)).read_bytes())
    ds = rowmap.ingest(f"{bucket.url}/rows.npy", "cache", shard_size="1MiB")
    assert np.array_equal(ds[:]["data"], np.load("rows.npy"))
    assert proxy.sent("rows.npy") < 1.2 * len(content) and len(downloads(proxy)) < 30

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for n in range(40):
            archive.writestr(f"{'ab'[n % 2]}/{n}.png", png(n))
    bucket.put("pets.zip", packed.getvalue())
    proxy.clear()
    assert len(rowmap.ingest(f"{bucket.url}/pets.zip", "pets")) == 40
    assert len(downloads(proxy)) == 1 and len(proxy.requests) < 20, proxy.requests


@pytest.mark.filterwarnings("ignore::rowmap.RowmapWarning")
def test_files_that_lead_to_others_find_them_within_the_bucket(bucket, proxy, tmp_path):
    for n in range(20):
        bucket.put(f"set/images/{n}.png", png(n))
        bucket.put(f"set/labels/{n}.txt", b"0 .5 .5 .2 .2\n")
    bucket.put("set/a.lst", "".join(f"{n}\t1\timages/{n}.png\n" for n in range(20)).encode())
    bucket.put(
        "set/a.csv", "".join(["f,y\n", *(f"images/{n}.png,1\n" for n in range(20))]).encode()
    )
    local = bucket.download("set", tmp_path / "here/is/set")
    # It lies above no URL.
    Path("classes.txt").write_text("wrong\n")
    for name, options in ("images", {}), ("a.lst", {}), ("a.csv", {"files": "f"}):
        theirs = rowmap.ingest(local / name, f"local-{name}", **options)
        for _ in "written", "fresh":
            proxy.clear()
            ours = rowmap.ingest(f"{bucket.url}/set/{name}", f"remote-{name}", **options)
            assert all(it.key.startswith(bucket.name) for it in proxy.requests)
            assert len(proxy.asked("png", "HEAD")) < 15
        assert ours.checksum() == theirs.checksum() and "wrong" not in str(ours.info())


def test_folder_markers_are_no_files(bucket):
    for key, content in {"raw/": b"", "raw/empty/": b"", "raw/a/1.csv": csv(0, 5)}.items():
        bucket.put(key, content)
    assert numbers(rowmap.ingest(f"{bucket.url}/raw", "cache", label="label")) == list(range(5))


def test_a_source_that_changes_or_goes_is_an_error(bucket, proxy):
    url = photos(bucket, 40)
    for change, problem in [
        (lambda key: bucket.put(key, png(200)), "changed while"),
        (bucket.delete, "No such file"),
    ]:
        with contextlib.closing(_native.Ingest([url], "cache", {"on_error": "skip"})) as plan:
            change("photos/a/003.png")
            with pytest.raises(rowmap.FileError, match=problem) as raised:
                plan.commit()
        assert raised.value.path == f"{url}/a/003.png" and not Path("cache/rowmap.index").exists()


@pytest.mark.filterwarnings("ignore:the cache already holds")
@pytest.mark.parametrize("fault", [refuse(500), refuse(403, "ExpiredToken")])
def test_no_failure_of_a_request_changes_the_rows(bucket, proxy, fault):
    """The store fails for good at each request in turn."""
    bucket.put("raw/0.csv", csv(0, 5))
    raw, cache = f"{bucket.url}/raw", f"{bucket.url}/cache"
    options = {"label": "label", "append": True, "on_error": "skip", **IMPATIENT}
    rowmap.ingest(raw, cache, **options)
    bucket.put("raw/1.csv", csv(5, 10))
    before = bucket.get("cache/rowmap.index")
    for good in range(0, 200, 2):
        proxy.clear()
        rule = proxy.inject(fault, when=lambda _, good=good: len(proxy.requests) > good)
        try:
            ds = rowmap.ingest(raw, cache, **options)
            break
        except rowmap.FileError as error:
            assert bucket.url in str(error) and bucket.get("cache/rowmap.index") == before
            assert rule.hits <= (4 if "500" in str(error) else 70), proxy.requests
        finally:
            proxy.release()
    assert good > 10 and numbers(ds) == list(range(10))


def test_keys_that_only_read_one_folder_will_do(bucket, proxy):
    bucket.put("team/raw/0.csv", csv(0, 5))
    raw, cache = f"{bucket.url}/team/raw", f"{bucket.url}/team/cache"
    rowmap.ingest(raw, cache, label="label")
    denied = refuse(403, "AccessDenied")

    def hide_missing(request):
        reply = request.forward()
        return denied(request) if reply.status == 404 else reply

    proxy.inject(denied, when=lambda it: it.method not in ("GET", "HEAD"))
    proxy.inject(denied, when=lambda it: is_listing(it) and "team%2Fraw" not in it.query)
    proxy.inject(hide_missing, when=lambda it: not is_listing(it))
    for source, name in (raw, "a"), (f"{raw}/*.csv", "b"), (f"{raw}/0.csv", "c"):
        assert numbers(rowmap.ingest(source, name, label="label")) == list(range(5))
    assert len(rowmap.ingest(raw, cache, label="label")) == len(rowmap.ingest(cache, "d")) == 5
    assert rowmap.copy(cache, "e").files == 3
    with pytest.raises(rowmap.FileError, match="403"):
        rowmap.ingest(raw, cache)


def test_a_web_server_is_a_source(bucket, minio, proxy):
    minio.make_public(bucket.name)
    web = f"{proxy.endpoint}/{bucket.name}"
    for n in range(2):
        bucket.put(f"{n}.csv", csv(5 * n, 5 * n + 5))
    assert numbers(rowmap.ingest(f"{web}/{{0..1}}.csv", "a", label="label")) == list(range(10))
    assert len(downloads(proxy)) == 2
    with pytest.raises(rowmap.SourceError, match="lists no files"):
        rowmap.ingest(f"{web}/*.csv", "b")
    with pytest.raises(rowmap.FileError, match="cannot write on a web server"):
        rowmap.ingest(f"{web}/0.csv", f"{web}/cache")
    bucket.put("rows.npy", Path(array(rows=150_000)).read_bytes())
    proxy.inject(ignore_range)
    assert np.array_equal(rowmap.ingest(f"{web}/rows.npy", "c")[:]["data"], np.load("rows.npy"))
    assert [it.range for it in downloads(proxy, "npy")].count(None) == 1


# Writing


def test_programs_maps_columns_and_tags_write_to_a_bucket(bucket, proxy, monkeypatch):
    given = {"endpoint_url": proxy.endpoint, "key": ACCESS_KEY, "secret": SECRET_KEY}
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    url, options = f"{bucket.url}/rows", {"storage_options": given}
    ds = rowmap.ingest(({"data": n} for n in range(50)), url, key="k", **options)
    assert not proxy.asked("tmp")
    ds = rowmap.ingest({"data": np.arange(50, 60)}, url, append=True, **options)
    for workers in 0, 2:
        # Workers are spawned if polars has been imported, and then need keys of their own.
        if workers:
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        function, cache = (lambda batch: {"data": 2 * batch["data"]}), f"{url}{workers}"
        doubled = ds.map(function, cache, workers=workers, batch_size=16, key="k", **options)
        assert numbers(doubled) == list(range(0, 120, 2))
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    ds = ds.add_columns(lambda batch: {"next": batch["data"] + 1}, key="k")
    ds.tag("v1")
    assert list(ds.drop_columns("next").columns) == ["data"]
    del ds, doubled
    assert list(rowmap.tags(url, **options)) == ["v1"]
    assert rowmap.open(url, tag="v1", **options)[59]["next"] == 60
    assert rowmap.verify(url, **options).path == url and rowmap.diff(url, url, **options).equal
    rowmap.delete_tag(url, "v1", **options)

    with StorageScope(given, url) as scope:
        assert proxy.endpoint.encode() in (pickled := pickle.dumps(scope))
    stored = [bucket.get(key) for key in bucket.keys("rows") if "provenance" in key]
    assert not any(SECRET_KEY.encode() in it for it in [pickled, *stored])


def test_of_two_writers_one_wins_unless_they_agree(bucket):
    url = f"{bucket.url}/cache"
    sources = [array("a.npy", 10), array("b.npy", 20), "a.npy"]
    first, other, same = (_native.Ingest([source], url, {}) for source in sources)
    first.commit()
    with pytest.raises(rowmap.CacheError, match="changed by another program") as raised:
        other.commit()
    assert raised.value.path == url
    assert len(same.commit()[0]) == len(rowmap.open(url)) == 10 and rowmap.verify(url).ok


def test_a_race_within_the_commit_and_a_lost_reply(bucket, proxy):
    url = f"{bucket.url}/cache"
    rowmap.ingest(array("a.npy", 10), url)
    first = bucket.get("cache/rowmap.index")
    rule = proxy.inject(lose_reply, "rowmap.index", "PUT", times=1)
    assert len(rowmap.ingest(array("b.npy", 20), url, append=True)) == 30
    assert rule.hits == 1 and len(rowmap.open(url)) == 30

    def overtake(request):
        bucket.put("cache/rowmap.index", first)
        return request.forward()

    proxy.inject(overtake, "rowmap.index", "PUT", times=1)
    with pytest.raises(rowmap.CacheError, match="changed by another program"):
        rowmap.ingest(array("c.npy", 5), url, append=True)
    assert len(rowmap.open(url)) == 10


def test_uploads_outlast_faults(bucket, proxy):
    def flip(request):
        request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])
        return request.forward()

    faults = refuse(500), refuse(503, "SlowDown"), reset, lose_reply, flip
    rules = [proxy.inject(fault, "shards/", "PUT", times=1) for fault in faults]
    rules.append(proxy.inject(refuse(400, "ExpiredToken"), "sidecar", "PUT", times=1))
    # The shard goes in two parts.
    ds = rowmap.ingest(array(rows=280_000), f"{bucket.url}/cache", shard_size="64MiB")
    assert all(rule.hits for rule in rules) and proxy.asked("shards/", "POST")
    assert rowmap.verify(ds.url).ok


@pytest.mark.parametrize("job", ["ingest", "map", "copy"])
def test_ctrl_c_stops_a_stalled_upload(bucket, proxy, job):
    url, ds = f"{bucket.url}/cache", rowmap.ingest(array(), "rows", **SMALL)
    rule = proxy.inject(stall, "shards/", "PUT")

    def interrupt():
        proxy.wait_for(lambda: proxy.asked("shards/", "PUT"))
        os.kill(os.getpid(), signal.SIGINT)

    timer = threading.Thread(target=interrupt)
    options = {"storage_options": {"timeout": 3600}}
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        if job == "ingest":
            rowmap.ingest("rows.npy", url, threads=2, **SMALL, **options)
        elif job == "map":
            ds.map(lambda batch: dict(batch), url, batch_size=100, **options)
        else:
            rowmap.copy("rows", url, **options)
    timer.join()
    assert rule.hits and "cache/rowmap.index" not in bucket.keys("cache")


def test_a_killed_ingest_resumes(bucket, proxy):
    bucket.put("rows.npy", Path(array(rows=4000)).read_bytes())
    source, url = f"{bucket.url}/rows.npy", f"{bucket.url}/cache"
    receipts = lambda: len(proxy.asked("receipt", "PUT"))  # noqa: E731
    proxy.inject(stall, "shards/", "PUT", when=lambda _: receipts() >= 3)
    arguments = "ingest", source, "-o", url, "--shard-size", "16KiB", "--threads", "1"
    with subprocess.Popen([sys.executable, "-m", "rowmap", *arguments]) as writer:
        try:
            proxy.wait_for(lambda: any(it.faulted for it in proxy.requests))
        finally:
            writer.kill()
    proxy.release()
    done = {it.key for it in proxy.asked("shards/", "PUT") if not it.faulted}
    proxy.clear()
    ds = rowmap.ingest(source, url, **SMALL)
    assert len(done) >= 3 and not done & {it.key for it in proxy.asked("shards/", "PUT")}
    assert not proxy.asked("shards/|meta/", "HEAD") and len(downloads(proxy, "receipt")) == 3
    assert np.array_equal(ds[:]["data"], np.load("rows.npy"))


# Copy, gc and the other commands


def test_a_copy_goes_either_way_with_all_that_a_cache_has(bucket, minio, proxy, command):
    digest, url = rich_cache(), f"{bucket.url}/cache"
    rowmap.gc("rich")
    up = json.loads(command("copy", "rich", url, "--json"))
    assert up["path"] == url and proxy.asked(method="PUT")[-1].key.endswith("rowmap.index")
    assert len(proxy.requests) < up["files"] + 25

    proxy.clear()
    minio.make_public(bucket.name)
    rules = [proxy.inject(flip_reply, it, "GET", times=1) for it in ("shards/.", "sidecar")]
    for name, source in ("down", url), ("web", f"{proxy.endpoint}/{bucket.name}/cache"):
        assert rowmap.copy(source, name).bytes == up["bytes"]
        files = [
            {it.name: it.read_bytes() for it in Path(folder).rglob("*") if it.is_file()}
            for folder in ("rich", name)
        ]
        assert files[0] == files[1]
    assert all(rule.hits for rule in rules) and not list(Path("local-copy").rglob("*"))
    assert rowmap.open("down", expect=digest)[7]["score"] == 1.5

    # A second call sends what is missing or damaged.
    bucket.delete(bucket.keys("cache/shards/")[0])
    assert rowmap.copy("rich", url).files == 1
    shard = next(Path("down/shards").iterdir())
    shard.write_bytes(bytes(shard.stat().st_size))
    with pytest.raises(rowmap.CorruptError, match=shard.name):
        rowmap.copy("down", "third")
    assert not Path("third/rowmap.index").exists()
    assert rowmap.copy(url, "down").files == 1 and rowmap.verify("down").ok


def test_a_copy_replaces_nothing_silently(bucket):
    url = f"{bucket.url}/cache"
    rowmap.ingest(array("a.npy", 10), "a")
    rowmap.ingest(array("b.npy", 20), url).tag("kept")
    bucket.put("foreign/notes.txt", b"mine")
    for destination, options, problem in [
        (f"{bucket.url}/foreign", {"replace": True}, "not a rowmap cache"),
        (url, {}, "holds another cache"),
        (url, {"replace": True}, '"kept" would be lost'),
        (f"{url}/shards/x", {}, "a part of the cache"),
        ("./a", {}, "to itself"),
    ]:
        with pytest.raises(rowmap.Error, match=problem):
            rowmap.copy("a", destination, **options)
    rowmap.delete_tag(url, "kept")
    rowmap.copy("a", url, replace=True)
    assert len(rowmap.open(url)) == 10 and bucket.keys("foreign") == ["foreign/notes.txt"]


def test_gc_says_what_it_spares_and_removes_in_bulk(bucket, proxy, command):
    url = f"{bucket.url}/cache"
    rowmap.ingest(array(), url, **SMALL)
    rowmap.ingest(array("b.npy", 20), url)
    bucket.put("cache/meta/notes.txt", b"mine")
    bucket.put("cache/meta/rowmap-tmp-1/x", b"left")
    spared = rowmap.gc(url)
    assert spared.files == 0 and spared.files_spared > 8 and "--grace" in str(spared)
    assert rowmap.gc(url, grace="0d", dry_run=True).files == spared.files_spared
    assert "like 0, 90s" in command("gc", url, "--grace", "soon", status=2)
    proxy.clear()
    assert rowmap.gc(url, grace=0).bytes == spared.bytes_spared
    assert len(proxy.requests) <= 10 and len(bucket.keys()) == 6 and rowmap.verify(url).ok


def test_a_writer_whose_shards_gc_took_commits_nothing(bucket, proxy):
    url = f"{bucket.url}/cache"
    rowmap.ingest(array("a.npy", 10), url)

    def collect_first(request):
        rowmap.gc(url, grace=0)
        return request.forward()

    proxy.inject(collect_first, "provenance", "PUT", times=1)
    with pytest.raises(rowmap.CacheError, match="removed meanwhile"):
        rowmap.ingest(array("b.npy", 20), url)
    assert rowmap.verify(url).rows == 10


def test_every_command_takes_a_url(bucket, proxy, command, monkeypatch):
    bucket.put("rows.csv", csv(0, 50))
    url = f"{bucket.url}/cache"
    command("ingest", f"{bucket.url}/rows.csv", "-o", url, "--label", "label")
    for name in "info", "head", "stats", "checksum", "tags", "bench":
        command(name, url)
    assert "0.0" in command("eval", f"{url}:label", f"{url}:label", "--metric", "mae", "--json")
    command("export", url, "-o", "rows.npz")
    command("diff", url, url)
    for refused in ("export", url, "-o", f"{url}.csv"), ("get", "mnist", "-o", url):
        assert "not a URL" in command(*refused, status=2)

    (shard,) = bucket.keys("cache/shards/")
    bucket.put(shard, bytes(len(bucket.get(shard))))
    bucket.delete("cache/rowmap.index")
    assert "restored the index; rebuilt 1 shard" in command("repair", url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    command("verify", url, "--storage-option", f"endpoint_url={proxy.endpoint}")
    assert "hidden" not in command("verify", url, "--storage-option", "hidden", status=2)


def test_azure_takes_sources_commits_copies_and_gc(container):
    container.put("raw/0.csv", csv(0, 5))
    raw, url = f"{container.url}/raw", f"{container.url}/cache"
    loser = _native.Ingest([array(rows=10)], url, {})
    rowmap.ingest(raw, url, label="label")
    with pytest.raises(rowmap.CacheError, match="changed by another program"):
        loser.commit()
    container.put("raw/1.csv", csv(5, 10))
    with pytest.warns(rowmap.RowmapWarning, match="already holds 1"):
        rowmap.ingest(f"{raw}/*.csv", url, label="label", append=True)
    assert rowmap.gc(url, grace=0).files > 0
    rowmap.copy(url, f"{url}2")
    assert numbers(rowmap.open(f"{url}2")) == list(range(10))


# What must not be taken for something else


def test_repair_never_restores_an_index_that_lost_its_race(bucket):
    url = f"{bucket.url}/cache"

    def append_meanwhile(batch):
        rowmap.ingest(array("b.npy", 4), url, append=True)
        return {"extra": np.zeros(len(batch["data"]))}

    with pytest.raises(rowmap.CacheError, match="changed by another program"):
        rowmap.ingest(array("a.npy", 5), url).add_columns(append_meanwhile)
    bucket.delete("cache/rowmap.index")
    with pytest.raises(rowmap.CacheError, match="nothing says which"):
        rowmap.repair(url)


def test_a_web_source_with_no_tag_and_no_time_is_compared_by_its_bytes(bucket, minio, proxy):
    def without_validators(request):
        reply = request.forward()
        reply.headers = {
            name: value
            for name, value in reply.headers.items()
            if name.lower() not in ("etag", "last-modified")
        }
        return reply

    minio.make_public(bucket.name)
    proxy.inject(without_validators)
    for start in 1, 5:
        bucket.put("a.csv", csv(start, start + 2))
        ds = rowmap.ingest(f"{proxy.endpoint}/{bucket.name}/a.csv", "cache", label="label")
        assert numbers(ds) == [start, start + 1]


def test_a_replacing_copy_brings_the_new_provenance_and_mends_a_shard(bucket, command):
    url = f"{bucket.url}/cache"
    Path("old.csv").write_bytes(csv(0, 5))
    Path("new.csv").write_bytes(csv(0, 5).replace(b"\n", b"\r\n"))
    rowmap.copy(rowmap.ingest("old.csv", "cache", label="label"), url)
    [shard] = bucket.keys("cache/shards/")
    bucket.put(shard, bucket.get(shard)[::-1])
    rowmap.copy(rowmap.ingest("new.csv", "cache", label="label"), url, replace=True)
    assert "new.csv" in command("info", url) and rowmap.verify(url).ok
