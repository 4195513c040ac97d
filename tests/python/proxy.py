"""An HTTP proxy in front of an object store, which records every request and injects faults.

    with Proxy(minio.port) as proxy:
        proxy.inject(refuse(503), key="shards/", times=2)
        ...  # a client uses proxy.endpoint
        assert proxy.sent("shards/") < 10**6

A fault is a function from a `Request` to a `Reply`, which may call `request.forward()`.
The proxy runs on threads of the process that made it, and serves any other process too.
"""

import contextlib
import dataclasses
import http.client
import http.server
import math
import os
import re
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable
from urllib.parse import unquote

#: Headers that describe one connection, and are not passed on.
HOP_BY_HOP = {"connection", "keep-alive", "transfer-encoding", "expect"}


@dataclasses.dataclass
class Reply:
    #: With None, nothing at all is sent.
    status: int | None = None
    headers: dict = dataclasses.field(default_factory=dict)
    body: bytes = b""
    #: How many of the body's bytes are sent, if not all.
    cut: int | None = None
    #: What then becomes of the connection: "keep", "close", "reset" or "stall".
    then: str = "keep"
    #: Seconds before each quarter of the body.
    pause: float = 0.0


@dataclasses.dataclass
class Request:
    method: str
    #: The path, which starts with the bucket.
    key: str
    query: str
    #: The Range header.
    range: str | None
    #: By their names in lower case.
    headers: dict = dataclasses.field(repr=False)
    body: bytes = dataclasses.field(repr=False)
    #: Asks the store, and returns its `Reply`.
    forward: Callable = dataclasses.field(default=None, repr=False)
    #: The length of the request's body, which is not kept once it is answered.
    received: int = 0
    status: int | None = None
    #: The bytes of the reply's body that were sent.
    sent: int = 0
    faulted: bool = False

    @property
    def access_key(self):
        found = re.search("Credential=([^/]+)/", self.headers.get("authorization", ""))
        return found and found[1]


@dataclasses.dataclass
class Rule:
    fault: Callable
    matches: Callable
    #: How many more requests get the fault. Set it to 0 to end the fault.
    times: float
    #: How many have had it.
    hits: int = 0


def refuse(status, code="InternalError", **headers):
    """Answers with an error of S3's, as in `refuse(503, "SlowDown", retry_after=1)`."""
    body = f"<Error><Code>{code}</Code><Message>Injected.</Message></Error>".encode()
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return lambda request: Reply(status, headers | {"content-length": str(len(body))}, body)


def reset(request):
    """Resets the connection, and the store never sees the request."""
    return Reply(then="reset")


def stall(request):
    """Says nothing, until `Proxy.release`."""
    return Reply(then="stall")


def lose_reply(request):
    """Resets the connection after the store has done what was asked."""
    request.forward()
    return Reply(then="reset")


def half_body(then="close"):
    """Sends half of the body, and then does "close", "reset" or "stall"."""

    def fault(request):
        reply = request.forward()
        return dataclasses.replace(reply, cut=len(reply.body) // 2, then=then)

    return fault


def flip_bits(request):
    """Flips a bit in the middle of the body, and in every 4 KiB from there both ways."""
    reply = request.forward()
    body = bytearray(reply.body)
    for at in range(len(body) // 2 % 4096, len(body), 4096):
        body[at] ^= 0x10
    return dataclasses.replace(reply, body=bytes(body))


def ignore_range(request):
    """Sends the whole object, as a server without ranges does."""
    request.headers.pop("range", None)
    return request.forward()


class Proxy:
    """Stands in front of the server on loopback's `port`, for a `with` block."""

    def __init__(self, port, delay=0.0):
        self.upstream_port = port
        #: Seconds for which each request is held.
        self.delay = delay
        #: Every request, in the order of arrival.
        self.requests = []
        self.rules = []
        #: The most requests that were under way together.
        self.most_at_once = 0
        self.at_once = 0
        self.changed = threading.Condition()
        self.released = threading.Event()

    def __enter__(self):
        self.server = Listener(("127.0.0.1", 0), Handler)
        self.server.proxy = self
        self.server.connections = weakref.WeakSet()
        self.port = self.server.server_port
        self.endpoint = f"http://127.0.0.1:{self.port}"
        SOCKETS.add(self.server.socket)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
        self.released.set()
        for connection in list(self.server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def inject(self, fault, key="", method=None, times=math.inf, when=lambda request: True):
        """Gives the fault to the next `times` requests whose key matches the pattern `key`."""

        def matches(request):
            named = method in (None, request.method) and re.search(key, request.key)
            return named and when(request)

        rule = Rule(fault, matches, times)
        self.rules.append(rule)
        return rule

    def release(self):
        """Ends all faults, and closes the connections that have stalled."""
        with self.changed:
            self.rules.clear()
            released, self.released = self.released, threading.Event()
        released.set()

    def wait_for(self, condition):
        """Waits until a request makes `condition()` true."""
        with self.changed:
            assert self.changed.wait_for(condition, 120), "the awaited request never came"

    def asked(self, key="", method=None):
        """The requests whose key matches the pattern `key`."""
        requests = list(self.requests)
        return [it for it in requests if method in (None, it.method) and re.search(key, it.key)]

    def sent(self, key=""):
        """The bytes that clients were sent of the objects whose key matches the pattern `key`."""
        return sum(request.sent for request in self.asked(key))

    def clear(self):
        """Forgets the requests so far."""
        self.requests, self.most_at_once = [], 0

    def admit(self, request):
        """Records a request, and returns what is to answer it."""
        with self.changed:
            self.requests.append(request)
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
            self.changed.notify_all()
            for rule in self.rules:
                if rule.times > 0 and rule.matches(request):
                    rule.times -= 1
                    rule.hits += 1
                    request.faulted = True
                    return rule.fault
        return lambda request: request.forward()


class Listener(http.server.ThreadingHTTPServer):
    request_queue_size = 1024

    def shutdown_request(self, request):
        # The default sends FIN first, which would hide a reset.
        self.close_request(request)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        SOCKETS.add(self.connection)
        self.server.connections.add(self.connection)
        self.upstream = http.client.HTTPConnection("127.0.0.1", self.server.proxy.upstream_port)
        with contextlib.closing(self.upstream), contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self):
        proxy = self.server.proxy
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.read_body()
        key = unquote(path).lstrip("/")
        request = Request(self.command, key, query, headers.get("range"), headers, body)
        request.received, request.forward = len(body), lambda: self.forward(request)
        released = proxy.released
        answer = proxy.admit(request)
        try:
            time.sleep(proxy.delay)
            reply = answer(request)
            body = b"" if request.method == "HEAD" else reply.body[: reply.cut]
            # Before the client can have the reply, so that it finds the record complete.
            request.status, request.sent, request.body = reply.status, len(body), b""
        finally:
            with proxy.changed:
                proxy.at_once -= 1
                proxy.changed.notify_all()
        if reply.status is not None:
            self.send_response_only(reply.status)
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            piece = math.ceil(len(body) / (4 if reply.pause else 1))
            for start in range(0, len(body), piece or 1):
                time.sleep(reply.pause)
                self.wfile.write(body[start : start + piece])
        if reply.then == "stall":
            released.wait()
        elif reply.then == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection |= reply.then != "keep"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = do_PROPFIND = answer

    def read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.read_exactly(int(self.headers.get("content-length", 0)))
        chunks = []
        while length := int(self.rfile.readline() or b"0", 16):
            chunks.append(self.read_exactly(length + 2)[:-2])
        self.read_exactly(2)
        return b"".join(chunks)

    def read_exactly(self, length):
        content = self.rfile.read(length)
        if len(content) < length:
            raise ConnectionAbortedError
        return content

    def forward(self, request):
        # Host is passed on as it came, since the signature covers it.
        headers = {name: it for name, it in request.headers.items() if name not in HOP_BY_HOP}
        for last in False, True:
            try:
                self.upstream.request(request.method, self.path, request.body or None, headers)
                reply = self.upstream.getresponse()
                break
            except ConnectionError:
                # The store closes a connection that has been idle.
                self.upstream.close()
                if last:
                    raise
        body = reply.read()
        headers = {name.lower(): value for name, value in reply.getheaders()}
        headers = {name: value for name, value in headers.items() if name not in HOP_BY_HOP}
        headers.setdefault("content-length", str(len(body)))
        return Reply(reply.status, headers, body)

    def log_message(self, *_):
        pass


#: A forked child closes its copies of these, which would keep a closed connection open.
SOCKETS = weakref.WeakSet()


def close_inherited_sockets():
    for inherited in list(SOCKETS):
        if inherited.fileno() >= 0:
            os.close(inherited.detach())


os.register_at_fork(after_in_child=close_inherited_sockets)
