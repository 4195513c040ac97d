"""Real object stores on loopback, with dummy keys, and a small client that does not use rowmap.

It needs only the standard library, because tools/with-stores uses it too.
"""

import base64
import contextlib
import hashlib
import hmac
import http.client
import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from email.utils import formatdate
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

ACCESS_KEY, SECRET_KEY, REGION = "testkey", "testsecret123", "us-east-1"
ACCOUNT, ACCOUNT_KEY = "test", "dGVzdGtleQ=="

#: Where `install_object_stores` in tools/peers.sh puts the servers.
TARGET = Path(__file__).resolve().parents[2] / "target"
INSTALLED = [TARGET / "minio/bin", TARGET / "azurite/node_modules/.bin"]

# Runs a server, and kills its process group when a line or the end comes on the standard input.
# The end comes however the parent dies.
UNTIL_INPUT_ENDS = ["sh", "-c", 'exec 3<&0; { read _ <&3; kill -9 0; } & exec "$@"', "sh"]


@contextlib.contextmanager
def guarded_environment():
    """Replaces the user's cloud settings with dummy keys, and with endpoints that refuse.

    A client that has no keys asks a cloud's metadata address for some, so those are replaced too.
    """
    before = dict(os.environ)
    # A port that is bound and not listened on stays ours, and refuses every connection.
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{reserved.getsockname()[1]}"
        nowhere = f"http://{host}"
        google = dict.fromkeys(["private_key", "private_key_id", "client_email"], "dummy")
        google |= {"disable_oauth": True, "gcs_base_url": nowhere}
        theirs = "AWS_", "AZURE_", "AZURITE_", "GOOGLE_", "GCE_", "SERVICE_ACCOUNT", "ROWMAP_LOCAL"
        for name in [name for name in os.environ if name.startswith(theirs)]:
            del os.environ[name]
        os.environ.update(
            Minio.environment(nowhere) | Azurite.environment(nowhere),
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
            AWS_EC2_METADATA_DISABLED="true",
            AWS_EC2_METADATA_SERVICE_ENDPOINT=nowhere,
            AWS_METADATA_ENDPOINT=nowhere,
            AWS_ENDPOINT_URL_STS=nowhere,
            IDENTITY_ENDPOINT=nowhere,
            GOOGLE_SERVICE_ACCOUNT_KEY=json.dumps(google),
            GCE_METADATA_HOST=host,
            GCE_METADATA_IP=host,
        )
        for name in "no_proxy", "NO_PROXY":
            os.environ[name] = ",".join(filter(None, [before.get(name), "127.0.0.1"]))
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(before)


class NotInstalled(Exception):
    pass


class Server:
    """A store that keeps its files in `folder`, and runs for a `with` block."""

    def __init__(self, folder):
        path = os.pathsep.join([os.environ["PATH"], *map(str, INSTALLED)])
        self.executable = shutil.which(self.program, path=path)
        if self.executable is None:
            raise NotInstalled(f"{self.program} is not installed")
        self.folder = Path(folder)
        self.numbers = itertools.count()

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        log = self.folder / "log"
        # Another process may take the free port first.
        for _ in range(3):
            with socket.socket() as free:
                free.bind(("127.0.0.1", 0))
                self.port = free.getsockname()[1]
            self.endpoint = f"http://127.0.0.1:{self.port}"
            arguments, environment = self.command()
            with log.open("wb") as output:
                self.process = subprocess.Popen(
                    [*UNTIL_INPUT_ENDS, self.executable, *map(str, arguments)],
                    env={"PATH": os.environ["PATH"], "HOME": str(self.folder), **environment},
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    bufsize=0,
                    start_new_session=True,
                )
            deadline = time.monotonic() + 120
            while self.process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    self.bucket()
                    return self
                time.sleep(0.05)
            self.__exit__()
        raise RuntimeError(f"{self.program} did not start:\n{log.read_text()}")

    def __exit__(self, *_):
        self.process.communicate(b"\n")

    def bucket(self):
        """A new, empty bucket."""
        name = f"bucket{next(self.numbers)}"
        self.call("PUT", f"/{name}", self.create_query)
        return Bucket(self, name)

    def call(self, method, path, query=None, body=b""):
        """Makes a signed request, and returns the reply's body."""
        path, query = quote(self.root + path), dict(sorted((query or {}).items()))
        target = f"{path}?{urlencode(query, quote_via=quote)}".removesuffix("?")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as link:
            link.request(method, target, body, self.sign(method, path, query, body))
            reply = link.getresponse()
            content = reply.read()
        if reply.status >= 300:
            raise OSError(f"{method} {target}: {reply.status} {content!r}")
        return content


class Minio(Server):
    program, scheme, root, create_query = "minio", "s3", "", {}

    @staticmethod
    def environment(endpoint):
        """What sends a client to `endpoint`, which is the server's or a proxy's."""
        return {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
        }

    def command(self):
        address = "--address", f"127.0.0.1:{self.port}"
        folders = "--certs-dir", self.folder / "certs", self.folder / "data"
        return ["server", "--quiet", *address, *folders], {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
        }

    def sign(self, method, path, query, body, service="s3"):
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        digest = hashlib.sha256(body).hexdigest()
        headers = {"host": f"127.0.0.1:{self.port}", "x-amz-content-sha256": digest}
        headers["x-amz-date"] = now
        names = ";".join(headers)
        lines = [method, path, urlencode(query, quote_via=quote)]
        lines += [*(f"{name}:{value}" for name, value in headers.items()), "", names, digest]
        scope = f"{now[:8]}/{REGION}/{service}/aws4_request"
        request = hashlib.sha256("\n".join(lines).encode()).hexdigest()
        signature = f"AWS4{SECRET_KEY}".encode()
        for text in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}"]:
            signature = hmac.digest(signature, text.encode(), "sha256")
        fields = f"Credential={ACCESS_KEY}/{scope}, SignedHeaders={names}"
        return headers | {
            "authorization": f"AWS4-HMAC-SHA256 {fields}, Signature={signature.hex()}"
        }

    def keys(self, bucket):
        listing = ElementTree.fromstring(self.call("GET", f"/{bucket}", {"list-type": "2"}))
        assert listing.findtext("{*}IsTruncated") == "false"
        return [it.text for it in listing.findall("{*}Contents/{*}Key")]

    def make_public(self, bucket):
        """Lets anyone read the bucket's objects, so that plain HTTP does."""
        rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
        rule["Resource"] = f"arn:aws:s3:::{bucket}/*"
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.call("PUT", f"/{bucket}", {"policy": ""}, policy.encode())

    def temporary_keys(self):
        """New keys with a session token, named as a `credential_process` prints them."""
        body = b"Action=AssumeRole&Version=2011-06-15"
        headers = self.sign("POST", "/", {}, body, "sts")
        headers["content-type"] = "application/x-www-form-urlencoded"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as link:
            link.request("POST", "/", body, headers)
            reply = ElementTree.fromstring(link.getresponse().read())
        names = "AccessKeyId", "SecretAccessKey", "SessionToken"
        return {name: reply.find(".//{*}" + name).text for name in names}


class Azurite(Server):
    program, scheme, root = "azurite-blob", "az", f"/{ACCOUNT}"
    create_query = {"restype": "container"}

    @staticmethod
    def environment(endpoint):
        """What sends a client to `endpoint`, which is the server's or a proxy's."""
        return {
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": ACCOUNT_KEY,
            "AZURE_STORAGE_ENDPOINT": f"{endpoint}/{ACCOUNT}",
            "AZURE_ALLOW_HTTP": "true",
        }

    def command(self):
        address = "--blobHost", "127.0.0.1", "--blobPort", self.port
        flags = "--silent", "--disableTelemetry", "--skipApiVersionCheck"
        accounts = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
        return [*address, "--location", self.folder, *flags], accounts

    def sign(self, method, path, query, body):
        headers = {"x-ms-blob-type": "BlockBlob"} if method == "PUT" and not query else {}
        headers |= {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        # Of the eleven standard headers, only the third is sent: the length.
        lines = [method, "", "", str(len(body) or ""), *[""] * 8]
        lines += [f"{name}:{value}" for name, value in headers.items()]
        lines += [f"/{ACCOUNT}{path}", *(f"{name}:{value}" for name, value in query.items())]
        signature = hmac.digest(base64.b64decode(ACCOUNT_KEY), "\n".join(lines).encode(), "sha256")
        signature = base64.b64encode(signature).decode()
        return headers | {"authorization": f"SharedKey {ACCOUNT}:{signature}"}

    def keys(self, bucket):
        listing = self.call("GET", f"/{bucket}", {"restype": "container", "comp": "list"})
        return [it.text for it in ElementTree.fromstring(listing).findall("Blobs/Blob/Name")]


class Bucket:
    """A bucket or a container. Its methods go straight to the server, past any proxy."""

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = f"{server.scheme}://{name}"

    def put(self, key, content):
        self.server.call("PUT", f"/{self.name}/{key}", body=content)

    def get(self, key):
        return self.server.call("GET", f"/{self.name}/{key}")

    def delete(self, key):
        self.server.call("DELETE", f"/{self.name}/{key}")

    def keys(self, prefix=""):
        return [key for key in self.server.keys(self.name) if key.startswith(prefix)]

    def upload(self, folder, prefix="cache"):
        """Copies a folder's files under `prefix`, and returns their URL."""
        for file in Path(folder).rglob("*"):
            if file.is_file():
                self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
        return f"{self.url}/{prefix}"

    def download(self, prefix, folder):
        """Copies the objects under `prefix` to a folder, and returns the folder."""
        for key in self.keys(f"{prefix}/"):
            file = Path(folder, key.removeprefix(f"{prefix}/"))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(self.get(key))
        return folder
