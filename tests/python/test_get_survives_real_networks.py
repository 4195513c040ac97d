"""Proxies, private authorities, cut connections and busy servers. Every server is on loopback.

A test that needs a real download has three of Fashion-MNIST's files already, and gets the fourth.
"""

import base64
import contextlib
import email.utils
import http.server
import os
import select
import signal
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

import pytest

import rowmap

FASHION = Path("/usr/share/datasets/fashion-mnist")
WANTED = "train-labels-idx1-ubyte.gz"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    """Starts a server that answers with `reply(handler)`. Gives its address and its requests."""
    with contextlib.ExitStack() as servers:

        def start(reply, tls=None):
            asked = []

            class Handler(http.server.BaseHTTPRequestHandler):
                def do_GET(self):
                    asked.append(self)
                    reply(self)

                do_CONNECT = do_GET  # noqa: N815

                def log_message(self, *_):
                    pass

            # rowmap never sends 127.0.0.1 to a proxy.
            server = http.server.ThreadingHTTPServer(("127.0.0.2", 0), Handler)
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            servers.callback(server.server_close)
            servers.callback(server.shutdown)
            return f"{'https' if tls else 'http'}://127.0.0.2:{server.server_port}", asked

        yield start


def answer(handler, status, body=b"", sent=None, **headers):
    handler.send_response(status)
    for name, value in {"Content_Length": len(body), **headers}.items():
        handler.send_header(name.replace("_", "-"), str(value))
    handler.end_headers()
    handler.wfile.write(body[:sent])


def not_found(handler):
    answer(handler, 404)


def refusal(tmp_path, mirror):
    with pytest.raises(rowmap.Error) as error:
        rowmap.get("fashion-mnist", tmp_path, mirror=mirror)
    return str(error.value)


@pytest.fixture
def labels(tmp_path):
    """The one file that is missing, and where it will go."""
    if not FASHION.exists():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    (downloads := tmp_path / "downloads/fashion-mnist").mkdir(parents=True)
    for file in FASHION.glob("*.gz"):
        if file.name != WANTED:
            (downloads / file.name).symlink_to(file)
    return (FASHION / WANTED).read_bytes(), downloads / WANTED


def ranged(body, sent=None):
    """A server of ranges, which breaks off each reply after `sent` bytes."""

    def reply(handler):
        start = int(handler.headers.get("Range", "bytes=0-")[6:-1])
        if start >= len(body):
            return answer(handler, 416)
        span = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return answer(handler, 206 if start else 200, body[start:], sent, Content_Range=span)

    return reply


@pytest.mark.slow
def test_a_download_goes_on_however_often_it_is_cut(serve, labels, tmp_path):
    body, path = labels
    mirror, asked = serve(ranged(body, sent=5000))
    assert len(rowmap.get("fashion-mnist", tmp_path, mirror=mirror)[0]) == 60_000
    ranges = [f"bytes={start}-" for start in range(5000, len(body), 5000)]
    assert [it.headers["Range"] for it in asked] == [None, *ranges] and len(ranges) > 4
    assert path.read_bytes() == body


@pytest.mark.slow
@pytest.mark.parametrize("left", ["half", "all", "another file", "too much", "no ranges"])
def test_a_later_call_goes_on_from_what_was_left(serve, labels, tmp_path, left):
    body, path = labels
    part = {"all": body, "another file": b"x" * 99, "too much": body * 2}.get(left, body[:999])
    path.with_suffix(".gz.part").write_bytes(part)
    mirror, asked = serve(
        (lambda it: answer(it, 200, body)) if left == "no ranges" else ranged(body)
    )
    rowmap.get("fashion-mnist", tmp_path, mirror=mirror)
    again = [None] if left in ("another file", "too much") else []
    assert [it.headers["Range"] for it in asked] == [f"bytes={len(part)}-", *again]
    assert path.read_bytes() == body and not list(path.parent.glob("*.part"))


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_a_busy_server_is_not_asked_before_it_says(serve, tmp_path, form):
    times = []

    def busy_once(handler):
        times.append(time.time())
        after = 2 if form == "seconds" else email.utils.formatdate(times[0] + 3, usegmt=True)
        answer(handler, 429 if len(times) == 1 else 404, Retry_After=after)

    assert "404" in refusal(tmp_path, serve(busy_once)[0])
    assert times[1] - times[0] >= 2


def test_a_server_that_asks_for_an_hour_is_given_up(serve, tmp_path):
    mirror, asked = serve(lambda it: answer(it, 503, Retry_After=3600))
    assert "asks to wait 3600 s" in refusal(tmp_path, mirror) and len(asked) == 1


@pytest.mark.parametrize("wait", ["for a reply", "to try again"])
def test_ctrl_c_ends_a_wait(serve, tmp_path, wait):
    over = threading.Event()

    def interrupt(handler):
        if wait == "to try again":
            answer(handler, 503, Retry_After=250)
        os.kill(os.getpid(), signal.SIGINT)
        over.wait()

    mirror, asked = serve(interrupt)
    with pytest.raises(KeyboardInterrupt):
        rowmap.get("mnist", tmp_path, mirror=mirror)
    over.set()
    assert len(asked) == 1


@pytest.mark.parametrize(
    ("variables", "is_proxied"),
    [
        ({"http_proxy": "PROXY"}, True),
        ({"all_proxy": "PROXY"}, True),
        ({"https_proxy": "PROXY"}, False),
        ({"http_proxy": "PROXY", "no_proxy": "localhost, 127.0.0.2"}, False),
        ({"http_proxy": "PROXY", "no_proxy": "127.0.0.0/8"}, False),
        ({"http_proxy": "PROXY", "no_proxy": "*"}, False),
        ({"http_proxy": "PROXY", "ALL_PROXY": "socks5://127.0.0.2:1"}, True),
    ],
)
def test_a_proxy_is_chosen_by_the_scheme(serve, tmp_path, monkeypatch, variables, is_proxied):
    (mirror, direct), (proxy, proxied) = serve(not_found), serve(not_found)
    for name, value in variables.items():
        monkeypatch.setenv(name, value.replace("PROXY", proxy))
    refusal(tmp_path, mirror)
    assert (len(proxied), len(direct)) == (is_proxied, not is_proxied)


def tunnel(handler):
    host, port = handler.path.split(":")
    with socket.create_connection((host, port)) as far:
        handler.send_response(200)
        handler.end_headers()
        other = {far: handler.connection, handler.connection: far}
        while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
            other[ready].sendall(data)


def test_a_private_authority_is_trusted_through_ssl_cert_file(serve, tmp_path, monkeypatch):
    def openssl(name, *more):
        words = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}"
        subprocess.run(["openssl", *words.split(), *more], cwd=tmp_path, check=True)

    openssl("authority")
    server = ["-addext", "subjectAltName=IP:127.0.0.2", "-addext", "basicConstraints=CA:FALSE"]
    openssl("server", "-CA", "authority", "-CAkey", "authority.key", *server)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server", tmp_path / "server.key")
    mirror, asked = serve(not_found, tls)
    assert "set SSL_CERT_FILE" in refusal(tmp_path, mirror) and not asked

    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority"))
    assert "404" in refusal(tmp_path, mirror)
    proxy, proxied = serve(tunnel)
    monkeypatch.setenv("https_proxy", proxy)
    assert "404" in refusal(tmp_path, mirror)
    assert ([it.command for it in proxied], len(asked)) == (["CONNECT"], 2)


def test_plain_http_needs_no_roots(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    assert "404" in refusal(tmp_path, serve(not_found)[0])


def test_a_password_is_sent_and_never_shown(serve, tmp_path, monkeypatch):
    mirror, asked = serve(not_found)
    host = mirror.removeprefix("http://")
    assert f"http://***@{host}/train" in refusal(tmp_path, f"http://ann:s%40cret@{host}")
    assert asked[0].headers["Authorization"] == "Basic " + base64.b64encode(b"ann:s@cret").decode()

    loop = serve(lambda it: answer(it, 302, Location="/"))[0].removeprefix("http://")
    for address in f"ann:secret@{loop}", f"secret@{host}", f"ann:secret/#@{host}":
        for scheme in "http://", "ftp://", "":
            assert "secret" not in refusal(tmp_path, scheme + address)
    monkeypatch.setenv(
        "http_proxy", f"http://ann:secret@{serve(lambda it: answer(it, 407))[0][7:]}"
    )
    assert "secret" not in refusal(tmp_path, mirror)
