"""Edits of a cache's provenance, for records that a test cannot bring about otherwise."""

import json
from pathlib import Path

from blake3 import blake3


def edit_provenance(cache, edit):
    """Calls `edit` on each object in each provenance file, and seals the file again."""

    def hook(fields):
        edit(fields)
        return fields

    for path in Path(cache).glob("meta/*.provenance"):
        kind, body, _ = path.read_bytes().splitlines()
        text = b"%s\n%s\n" % (kind, json.dumps(json.loads(body, object_hook=hook)).encode())
        path.write_bytes(text + blake3(text).hexdigest().encode() + b"\n")


def forget(cache, *keys):
    edit_provenance(cache, lambda fields: [fields.pop(key, None) for key in keys])


def as_release_1(cache):
    """Leaves only what release 1 recorded."""
    forget(cache, "id", "digest", "place", "base")
