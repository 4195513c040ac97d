"""Keys come from options, the environment or a profile, are renewed, and are written nowhere."""

import json
import os
import pickle
import shlex
import signal
import time
from datetime import datetime, timedelta, timezone

import pytest
from object_stores import ACCESS_KEY, ACCOUNT_KEY, SECRET_KEY
from proxy import refuse, reset
from remote_caches import (
    IMPATIENT,
    SHARD,
    assert_same,
    fails_naming,
    files_in,
    forked,
    uploaded,
)

import rowmap


@pytest.fixture
def small(minio, proxy):
    return uploaded(minio, "small")


@pytest.fixture
def no_keys(proxy, monkeypatch):
    """The metadata endpoint stays the one on loopback."""
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ALLOW_HTTP", "AWS_REGION":
        monkeypatch.delenv(name)


@pytest.fixture
def profiles(no_keys, tmp_path, monkeypatch):
    def write(config="", credentials=""):
        for name, text in ("AWS_CONFIG_FILE", config), ("AWS_SHARED_CREDENTIALS_FILE", credentials):
            (tmp_path / name).write_text(text)
            monkeypatch.setenv(name, str(tmp_path / name))

    return write


@pytest.fixture
def issue_keys(minio, profiles, tmp_path):
    """Gives the default profile's `credential_process` new keys to print, and returns them."""
    printed, calls = tmp_path / "the keys.json", tmp_path / "calls"
    script = f"echo >> {shlex.quote(str(calls))}; cat {shlex.quote(str(printed))}"
    (tmp_path / "print keys").write_text(script)
    profiles(f'[default]\ncredential_process = sh "{tmp_path}/print keys"\n')

    def issue(seconds):
        expiry = datetime.now(timezone.utc) + timedelta(seconds=seconds)
        keys = minio.temporary_keys() | {"Version": 1, "Expiration": expiry.isoformat()}
        printed.write_text(json.dumps(keys))
        return keys

    issue.calls = lambda: len(calls.read_text())
    return issue


def assert_opens(cache, **options):
    assert_same(cache.open(storage_options=options).take([5]), cache.local.take([5]))


@pytest.mark.parametrize(
    "names",
    [
        ("aws_access_key_id", "aws_secret_access_key", "aws_endpoint"),
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"),
        ("key", "secret", "endpoint_url"),
    ],
)
def test_options_come_before_the_environment(small, proxy, monkeypatch, names):
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN":
        monkeypatch.setenv(name, "wrong")
    for name in "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3":
        monkeypatch.setenv(name, os.environ["AWS_METADATA_ENDPOINT"])
    options = dict(zip(names, [ACCESS_KEY, SECRET_KEY, proxy.endpoint], strict=True))
    assert_opens(small, **options, **IMPATIENT)


def test_a_line_end_after_a_setting_is_dropped(small, proxy):
    settings = {"key": ACCESS_KEY, "secret": SECRET_KEY, "endpoint": proxy.endpoint}
    assert_opens(small, **{name: f"{value}\n" for name, value in settings.items()})


@pytest.mark.parametrize(
    ("scheme", "name", "value"),
    [
        ("s3", "endpoint", "127.0.0.1:99999"),
        ("s3", "endpoint", "http://127.0.0.1:99999"),
        ("s3", "access_key_id", "hushé"),
        ("s3", "token", "hush\nhush"),
        ("s3", "region", "us\neast"),
        ("gs", "bearer_token", "hush\nhush"),
        ("gs", "service_account_key", json.dumps(json.dumps({"private_key": "hush"}))),
        ("az", "account_name", "a\nb"),
    ],
)
def test_a_malformed_setting_is_named_and_not_quoted(scheme, name, value):
    with fails_naming(f"{scheme}://bucket/cache", f"setting .*{name}") as caught:
        rowmap.open(f"{scheme}://bucket/cache", storage_options={name: value, **IMPATIENT})
    assert "hush" not in str(caught.value)


def test_one_datasets_keys_do_not_serve_another(small):
    ds = small.open()
    with fails_naming(small.url, "403"):
        small.open(storage_options={"key": ACCESS_KEY, "secret": "wrong"})
    assert_same(ds[:], small.local[:])


def test_a_public_bucket_needs_no_keys(small, minio, bucket, proxy, no_keys):
    url = bucket.upload(small.local.path)
    with fails_naming(url, "anon"):
        rowmap.open(url, storage_options=IMPATIENT)
    minio.make_public(bucket.name)
    assert_same(rowmap.open(url, storage_options={"anon": True})[:], small.local[:])
    assert not any(request.access_key for request in proxy.requests)


def test_a_profile_gives_keys_and_an_endpoint(small, proxy, profiles, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n"
    endpoint = f"endpoint_url = {proxy.endpoint}\n"
    profiles(
        f"[default]\n{endpoint}# The lab's\n[profile lab]\nregion = us-east-1\n{endpoint}",
        f"[default]\naws_access_key_id = wrong\naws_secret_access_key = wrong\n\n[lab]\n{keys}",
    )
    with fails_naming(small.url, "403"):
        small.open()
    assert_opens(small, profile="lab")
    monkeypatch.setenv("AWS_PROFILE", "lab")
    assert_opens(small)


def test_a_profile_that_is_not_there_is_named(small, profiles):
    profiles()
    with pytest.raises(rowmap.Error, match="no-such"):
        small.open(storage_options={"profile": "no-such"})


def test_a_process_is_asked_once_for_keys_that_last(small, proxy, issue_keys):
    keys = issue_keys(3600)
    small.assert_epoch(small.open(), shuffle=True)
    assert {it.access_key for it in proxy.requests} == {keys["AccessKeyId"]}
    assert issue_keys.calls() == 1


def test_keys_are_renewed_before_they_expire(small, proxy, issue_keys):
    issue_keys(4)
    ds = small.open()
    keys = issue_keys(3600)
    time.sleep(2)
    proxy.clear()
    assert_same(ds[:], small.local[:])
    assert {it.access_key for it in proxy.requests} == {keys["AccessKeyId"]}


@pytest.mark.parametrize("status", [400, 403])
def test_keys_are_renewed_after_a_refusal(small, proxy, issue_keys, status):
    old = issue_keys(3600)["AccessKeyId"]
    ds = small.open()
    rule = proxy.inject(refuse(status, "ExpiredToken"), when=lambda it: it.access_key == old)
    with fails_naming(small.url, "Expired"):
        ds[:]
    issue_keys(3600)
    small.assert_epoch(ds, shuffle=True)
    assert rule.hits and issue_keys.calls() < 12


def test_keys_that_are_replaced_in_the_file_are_read_again(small, minio, proxy, profiles):
    def write():
        key, secret, token = minio.temporary_keys().values()
        lines = (
            f"aws_access_key_id={key}\naws_secret_access_key={secret}\naws_session_token={token}"
        )
        profiles(credentials=f"[default]\n{lines}")
        return key

    old = write()
    ds = small.open()
    write()
    proxy.inject(refuse(400, "ExpiredToken"), when=lambda it: it.access_key == old)
    assert_same(ds[:], small.local[:])


@pytest.mark.parametrize("command", ["false", "no-such-program", "cat {}"])
def test_a_process_that_fails_is_named_and_not_quoted(small, profiles, tmp_path, command):
    (tmp_path / "cut").write_text('{"Version": 1, "SecretAccessKey": "hush", "Acc')
    profiles(f"[default]\ncredential_process = {command.format(tmp_path / 'cut')}\n")
    with fails_naming(small.url, "its keys from a program") as caught:
        small.open()
    assert "hush" not in str(caught.value)


def test_ctrl_c_stops_a_wait_for_keys(small, profiles, tmp_path):
    os.mkfifo(tmp_path / "keys")
    profiles(f"[default]\ncredential_process = cat {tmp_path}/keys\n")

    def job():
        with pytest.raises(KeyboardInterrupt):
            small.open()

    with forked(job) as [child], open(tmp_path / "keys", "w"):
        os.kill(child.pid, signal.SIGINT)
        child.join(120)
        assert child.exitcode == 0


def traces(ds, proxy, tmp_path, local_copies):
    """All that rowmap gives out or writes down of a dataset whose store then fails."""
    loader = ds.subset([3, 1]).loader(2)
    list(loader)
    found = [pickle.dumps(it) for it in (ds, ds.select("data"), loader.state_dict())]
    found += [repr(it).encode() for it in (ds, ds.url, ds["data"], loader, ds.info())]
    rowmap.ingest(ds.subset([3, 1]), tmp_path / "copy")
    for fault in reset, refuse(403, "AccessDenied"), refuse(500):
        proxy.release()
        proxy.inject(fault, SHARD)
        with pytest.raises(rowmap.Error) as caught:
            ds[:]
        found += [pickle.dumps(caught.value)]
    files = files_in(tmp_path / "copy") + files_in(local_copies)
    return b"".join(found + [bytes(file) + file.read_bytes() for file in files]).decode("latin-1")


def test_aws_keys_are_written_nowhere(small, minio, proxy, tmp_path, local_copies):
    key, secret, token = minio.temporary_keys().values()
    ds = small.open(storage_options={"key": key, "secret": secret, "token": token, **IMPATIENT})
    written = traces(ds, proxy, tmp_path, local_copies)
    assert small.url in written
    assert not any(it in written for it in (secret, token, SECRET_KEY))


def test_azure_keys_are_written_nowhere(azurite, azure_proxy, tmp_path, local_copies):
    ds = uploaded(azurite, "small").open(storage_options={"account_key": ACCOUNT_KEY, **IMPATIENT})
    assert ACCOUNT_KEY not in traces(ds, azure_proxy, tmp_path, local_copies)


def test_a_signature_in_a_url_is_not_shown(azurite, azure_proxy, monkeypatch):
    cache = uploaded(azurite, "small")
    monkeypatch.delenv("AZURE_STORAGE_ACCOUNT_KEY")
    for fault in reset, refuse(403), refuse(500):
        azure_proxy.release()
        azure_proxy.inject(fault)
        with fails_naming(cache.url) as caught:
            cache.open(storage_options={"sas_token": "sv=2023-11-03&sig=hush", **IMPATIENT})
        assert "hush" in azure_proxy.requests[-1].query and "hush" not in str(caught.value)


def test_a_password_in_a_url_is_not_shown(proxy):
    with pytest.raises(rowmap.Error) as caught:
        rowmap.open(f"http://me:hush@127.0.0.1:{proxy.port}/absent", storage_options=IMPATIENT)
    assert "hush" not in str(caught.value)


def test_a_pickle_keeps_the_endpoint_and_finds_keys_where_it_is_loaded(small, proxy, monkeypatch):
    options = {"key": ACCESS_KEY, "secret": SECRET_KEY, "endpoint_url": proxy.endpoint}
    pickled = pickle.dumps(small.open(storage_options=options | IMPATIENT))
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_METADATA_ENDPOINT"])
    assert_same(pickle.loads(pickled)[:], small.local[:])


def test_a_dataset_does_not_borrow_anothers_options(small, proxy, monkeypatch):
    first = small.open(storage_options={"endpoint_url": proxy.endpoint})
    monkeypatch.setenv("AWS_ENDPOINT_URL", os.environ["AWS_METADATA_ENDPOINT"])
    with fails_naming(small.url, "cannot be reached"):
        small.open()
    assert_same(first[:], small.local[:])


def test_a_given_azure_key_outranks_the_environments(azurite, azure_proxy):
    cache = uploaded(azurite, "small")
    with fails_naming(cache.url):
        cache.open(storage_options={"sas_token": "sv=2023-11-03&sig=wrong", **IMPATIENT})
    assert all("sig=wrong" in it.query for it in azure_proxy.requests)
    assert not any("authorization" in it.headers for it in azure_proxy.requests)
