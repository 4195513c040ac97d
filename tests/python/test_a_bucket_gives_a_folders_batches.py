"""A cache in an object store is read as the folder that was uploaded is."""

import itertools
import json
import pickle
import subprocess
import sys

import every_kind
import numpy as np
import pytest
from remote_caches import (
    IMPATIENT,
    assert_same,
    assert_same_batches,
    assert_same_epoch,
    fails_naming,
    noise,
    uploaded,
)

import rowmap
from rowmap import transforms as T

pytestmark = pytest.mark.usefixtures("proxy")


@pytest.fixture
def kinds(minio):
    return uploaded(minio, "arrow")


@pytest.mark.parametrize("options", [{}, {"local_size": 0}, {"access": "pread"}, {"verify": False}])
@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_every_kind_of_column_comes_back(minio, store, options):
    cache = uploaded(minio, store)
    ds = cache.open(**options)
    assert (ds.path, ds.url, cache.local.url) == (None, cache.url, None)
    assert every_kind.described(ds) == every_kind.described(cache.local)
    assert_same(ds.take([299, 0, 150]), cache.local.take([299, 0, 150]))
    assert_same_epoch(ds, cache.local, shuffle=True)


@pytest.mark.parametrize(
    "order",
    [
        {},
        {"shuffle": "block", "block_rows": 16, "window": 16, "epochs": 2},
        {"shuffle": "sticky", "block_rows": 16, "window": 16, "rank": 1, "world_size": 2},
        {"shuffle": True, "rank": 2, "world_size": 3, "last": "pad", "threads": 3},
        {"weights": np.arange(512)},
        {"batch_sampler": [[511, 0], [7], range(100, 300)]},
        {"shuffle": True, "transforms": {"data": [T.ZeroToOne(), T.Log1p()]}},
    ],
    ids=lambda order: " ".join(order),
)
def test_every_order_gives_the_same_batches(minio, order):
    cache = uploaded(minio, "small")
    size = {} if "batch_sampler" in order else {"batch_size": 16}
    expected = list(cache.local.loader(**size, **order))
    for local_size in "1GiB", 0:
        assert_same_batches(cache.open(local_size=local_size).loader(**size, **order), expected)


@pytest.mark.parametrize(
    "view",
    [
        "ds.select('text', 'bag').rename('text', 'words')",
        "ds.subset(ds['label'] == 'cat')",
        "ds.split([0.5, 0.5], stratify='label')[1]",
        "ds.sort('double')",
        "ds.unique('label', 'flag')",
        "ds.windows('pixels', 7)",
        "ds.select('data').rolling(3)",
        "rowmap.concat([ds, local])",
        "rowmap.zip(ds.select('data'), local.select('text'))",
        "rowmap.mix([local, ds], [1, 3], 200)",
    ],
)
def test_a_view_and_its_pickle_have_the_same_rows(kinds, view):
    names = {"rowmap": rowmap, "local": kinds.local}
    remote, local = (eval(view, names | {"ds": ds}) for ds in (kinds.open(), kinds.local))
    assert_same_epoch(pickle.loads(pickle.dumps(remote)), local, shuffle=True)


@pytest.mark.parametrize("shuffle", [True, "block", "sticky"])
def test_a_state_resumes_in_either_place(kinds, shuffle):
    places = kinds.open().select("data"), kinds.local.select("data")
    blocks = {} if shuffle is True else {"block_rows": 4, "window": 8}
    for saved, resumed in itertools.permutations(places):
        loader = saved.loader(32, shuffle=shuffle, **blocks)
        batches = iter(loader)
        next(batches), next(batches)
        again = resumed.loader(32, shuffle=shuffle, **blocks)
        again.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert_same_batches(again, batches)


def test_a_mixture_resumes_from_a_folders_state(kinds):
    def loader(ds):
        sources = {"head": ds.subset(range(100)), "all": ds}
        return rowmap.Mixture(sources, {"head": 1, "all": 2}).loader(16)

    local, remote = loader(kinds.local), loader(kinds.open())
    next(iter(local))
    remote.load_state_dict(local.state_dict())
    assert_same_batches(itertools.islice(remote, 4), itertools.islice(local, 4))


def test_added_columns_tags_and_vocabularies_are_read(bucket, read):
    text = "y,town\n" + "".join(f"{row % 2},town{row % 7}\n" for row in range(50))
    ds = read(text, label="y", categorical="town", min_count=1)
    ds.subset([4, 2, 40]).tag("before")
    ds = ds.add_columns({"score": np.arange(50) / 2})
    url = bucket.upload(ds.path)
    remote = rowmap.open(url, expect=ds.checksum())
    assert_same(remote[:], ds[:])
    assert list(remote["town"].decode([1, 7])) == ["town0", "town6"]
    assert_same(rowmap.open(url, tag="before")[:], rowmap.open(ds.path, tag="before")[:])


def test_calls_over_all_rows_agree(kinds, tmp_path):
    ds = kinds.open()
    assert ds.checksum() == kinds.local.checksum()
    assert str(ds.stats("double")) == str(kinds.local.stats("double"))
    ds.verify()
    assert_same(rowmap.ingest(ds, tmp_path / "copy")[:], kinds.local[:])


@pytest.mark.parametrize("command", ["head", "checksum"])
def test_a_command_prints_the_same(minio, cli, command):
    cache = uploaded(minio, "small")
    printed = cli(command, cache.url).stdout.replace(cache.url, str(cache.local.path))
    assert printed == cli(command, cache.local.path).stdout


def test_a_pickle_keeps_its_version_and_its_local_copy(bucket, proxy, tmp_path):
    first = noise(tmp_path / "cache", 40, 1024)
    url = bucket.upload(first.path)
    ds = rowmap.open(url, local=tmp_path / "copies")
    ds[:]
    second = noise(tmp_path / "cache", 50, 1024, seed=1)
    bucket.upload(second.path)
    proxy.clear()
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[:]['data'].sum())"
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(ds))
    assert int(printed) == first[:]["data"].sum() and not proxy.asked("shards/")
    assert_same(rowmap.open(url, local=tmp_path / "copies")[:], second[:])


@pytest.mark.parametrize("local_size", ["1GiB", 0])
def test_torchs_workers_read_it(minio, local_size):
    data = pytest.importorskip("torch.utils.data")
    cache = uploaded(minio, "small")
    ds = cache.open(local_size=local_size)
    ds[0]
    batches = data.DataLoader(rowmap.torch.Dataset(ds), 64, num_workers=2)
    assert np.array_equal(np.concatenate([it["data"] for it in batches]), cache.local["data"][:])


def halved(batch):
    return {"half": batch["data"] // 2}


@pytest.mark.parametrize("local_size", ["1GiB", 0])
def test_a_loaders_workers_read_it(minio, local_size):
    cache = uploaded(minio, "small")
    batches = cache.open(local_size=local_size).loader(64, apply=halved, workers=2)
    assert np.array_equal(np.concatenate([it["half"] for it in batches]), cache.rows["data"] // 2)


@pytest.mark.parametrize("prefix", ["a b/é+ü", "100%/x=1&y", "a%20b", "q?x#y", "deep/er/est"])
def test_any_key_works(minio, bucket, prefix):
    local = uploaded(minio, "small").local
    url = bucket.upload(local.path, prefix)
    for spelling in url, url + "/":
        assert_same(rowmap.open(spelling).take([5]), local.take([5]))


def test_azure_gives_the_same_batches(azurite, azure_proxy):
    cache = uploaded(azurite, "arrow")
    assert_same_epoch(cache.open(), cache.local, shuffle=True)
    assert azure_proxy.asked("shards/")
    with fails_naming(cache.url + "-not"):
        rowmap.open(cache.url + "-not")


def test_googles_client_reads_a_public_bucket_of_minios(minio, bucket, proxy):
    """No emulator of that store works with the client, so this tries only its plain reads."""
    local = uploaded(minio, "small").local
    bucket.upload(local.path)
    minio.make_public(bucket.name)
    options = {"base_url": proxy.endpoint, "anon": True}
    assert_same(rowmap.open(f"gs://{bucket.name}/cache", storage_options=options)[:], local[:])


def test_a_web_server_gives_the_same_batches(minio, bucket, proxy):
    local = uploaded(minio, "arrow").local
    bucket.upload(local.path)
    minio.make_public(bucket.name)
    url = f"{proxy.endpoint}/{bucket.name}/cache"
    assert_same_epoch(rowmap.open(url), local, shuffle=True)
    assert all(it.method in ("GET", "HEAD") for it in proxy.requests)
    assert not any("authorization" in it.headers for it in proxy.requests)


@pytest.mark.parametrize("url", ["s3://{}/absent", "s3://{}-absent/cache", "s3://", 's3://a"b/c'])
def test_a_url_with_no_cache_is_named_and_makes_no_folder(bucket, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with fails_naming(url.format(bucket.name)):
        rowmap.open(url.format(bucket.name), storage_options=IMPATIENT)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"storage_options": {"endpiont": "x"}}, "endpiont"),
        ({"storage_options": {"timeout": "soon"}}, "timeout"),
        ({"storage_options": {"retry_timeout": -1}}, "retry_timeout"),
        ({"storage_options": {"timeout": float("inf"), "retry_timeout": "x"}}, "timeout"),
        ({"local_size": "plenty"}, "plenty"),
    ],
)
def test_a_bad_option_is_named(kinds, options, named):
    with pytest.raises(rowmap.UsageError, match=named):
        kinds.open(**options)
