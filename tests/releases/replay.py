"""Runs the cases that a release kept. record.py runs the same code to learn their results.

A case's programs are Python expressions, kept as text so that they stay as they were written for
their release. They may use every function in `WORDS`, which must therefore keep its meaning.
"""

import base64
import contextlib
import dataclasses
import functools
import hashlib
import itertools
import json
import math
import os
import pickle
import pickletools
import shutil
import struct
import warnings
from pathlib import Path

import numpy as np
from blake3 import blake3

import rowmap

HERE = Path(__file__).parent
RELEASES = sorted(folder for folder in HERE.iterdir() if folder.name[0].isdigit())
#: Where every release's files were when it wrote them. Pickles and provenance hold this path.
ORIGIN = "/tmp/rowmap-release"
#: The protocol of `torch.save`. It has no frames, so a string in it can change its length.
PROTOCOL = 2
#: Keys whose text is for people, and may be reworded.
PROSE = {"problem", "reason", "warnings"}


def kept(release, name):
    """The cases in one of a release's files."""
    return [json.loads(line) for line in (release / f"{name}.jsonl").read_text().splitlines()]


def every(name):
    """Each release with each case in its file of this name, by a name for the pair."""
    return {f"{it.name}-{case['name']}": (it, case) for it in RELEASES for case in kept(it, name)}


@contextlib.contextmanager
def inside(folder):
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield folder
    finally:
        os.chdir(before)


# Moving a release's files.


def restore(release, root):
    """Copies a release's caches and sources to `root`, as if they had been written there.

    A checkout keeps neither paths nor times, so the provenance is given those of the copies.
    """
    for name in "sources", "caches":
        shutil.copytree(release / name, root / name)

    def relocate(fields):
        if "changed" in fields:
            about = os.stat(fields["path"])
            fields["modified"] = divmod(about.st_mtime_ns, 10**9)
            fields["changed"] = divmod(about.st_ctime_ns, 10**9)

    edit_provenance(root, relocate)
    return root


@functools.cache
def restored(release, temporary):
    """A copy that all the tests of a process share, and so must not change."""
    return restore(release, temporary / f"release-{release.name}")


def edit_provenance(root, edit):
    """Puts `root` in place of ORIGIN, calls `edit` on each object, and seals each file again."""

    def edited(value, key=None):
        if key == "work" and value:
            return compact(edited(json.loads(value)))
        if isinstance(value, dict):
            value = {name: edited(it, name) for name, it in value.items()}
            edit(value)
        elif isinstance(value, list):
            value = [edited(it) for it in value]
        return value.replace(ORIGIN, str(root)) if isinstance(value, str) else value

    for path in sorted(root.glob("caches/*/meta/*.provenance")):
        kind, body, _ = path.read_bytes().splitlines()
        text = b"%s\n%s\n" % (kind, compact(edited(json.loads(body))).encode())
        path.write_bytes(text + blake3(text).hexdigest().encode() + b"\n")


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def pickled(value):
    return base64.b64encode(pickle.dumps(value, PROTOCOL)).decode()


def unpickled(text):
    """Loads a kept pickle, with the working folder in place of ORIGIN in its paths."""
    data = base64.b64decode(text)
    for operation, value, at in reversed(list(pickletools.genops(data))):
        if operation.name == "BINUNICODE" and value.startswith(ORIGIN):
            path = value.replace(ORIGIN, os.getcwd()).encode()
            end = at + 5 + len(value.encode())
            data = data[: at + 1] + struct.pack("<I", len(path)) + path + data[end:]
    return pickle.loads(data)


# Comparing results.


def plain(value):
    """Anything that rowmap returns, as JSON. Paths are given as they were at ORIGIN."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value).replace(os.getcwd(), ORIGIN)
    if isinstance(value, dict):
        return {name: plain(it) for name, it in value.items()}
    if dataclasses.is_dataclass(value):
        names = [it.name for it in dataclasses.fields(value) if it.name[0] != "_"]
        return {name: plain(getattr(value, name)) for name in names}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, list | tuple | range):
        return [plain(it) for it in value]
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def without_prose(value, is_prose=False):
    """A report with only the type of each message."""
    if isinstance(value, dict):
        return {key: without_prose(it, key in PROSE) for key, it in value.items()}
    if isinstance(value, list):
        return "list" if is_prose else [without_prose(it) for it in value]
    return type(value).__name__ if is_prose else value


def differences(then, now, tolerance=0, at="result"):
    """Where `now` fails to say what `then` said. It may have more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            if key in now:
                yield from differences(then[key], now[key], tolerance, f"{at}.{key}")
            else:
                yield f"{at}.{key} is gone"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for place, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, tolerance, f"{at}[{place}]")
    elif not _agree(then, now, tolerance):
        yield f"{at} was {then!r}, and is {now!r}"


def _agree(then, now, tolerance):
    if type(then) is not type(now):
        return False
    if type(then) is float:
        # The last bits of a logarithm or a sum depend on the processor's vector instructions.
        return math.isclose(then, now, rel_tol=1e-6, abs_tol=tolerance)
    return abs(then - now) <= tolerance if type(then) is int else then == now


# What the programs may call.


def cache(name, **options):
    return rowmap.open(Path("caches", name), **options)


def digest(*batches):
    """A digest of the values, types and nulls in these batches."""

    def typed(value):
        if isinstance(value, list):
            return plain(value)
        for names in ("values", "offsets"), ("data", "indices", "indptr"):
            if hasattr(value, names[-1]):
                return [typed(getattr(value, name)) for name in names]
        return [str(value.dtype), plain(value)]

    said = [[{name: typed(it[name]) for name in it}, plain(it.nulls)] for it in batches]
    return hashlib.sha256(compact(said).encode()).hexdigest()[:12]


def contents(dataset):
    """A dataset's rows, as they are read and as they are checksummed, and its columns."""
    about = ["kind", "dtype", "row_shape", "layout", "image", "fields", "classes", "nullable"]
    columns = {
        name: " ".join(str(getattr(column, it)) for it in about)
        for name, column in dataset.columns.items()
    }
    checksum = str(dataset.checksum())
    return dict(rows=len(dataset), columns=columns, values=digest(dataset[:]), checksum=checksum)


def after(loader, batches, epoch=1):
    """The loader, once it has delivered this many batches of an epoch."""
    loader.set_epoch(epoch)
    assert len(list(itertools.islice(loader, batches))) == batches
    # Otherwise its next pass would start the epoch again, where a pickle of it goes on.
    return resumed(loader, loader.state_dict())


def resumed(loader, state):
    loader.load_state_dict(state)
    return loader


def passes(loader, count=2):
    """The rows of the next passes, as "EPOCH: BATCH|BATCH+PAD", and a digest of their values."""
    shown, batches = [], []
    for _ in range(count):
        epoch, drawn = loader.epoch, list(loader)
        each = [
            " ".join(map(str, it.indices.tolist())) + f"+{it.pad}" * bool(it.pad) for it in drawn
        ]
        shown.append(f"{epoch}: {'|'.join(each)}")
        batches += drawn
    return [*shown, digest(*batches)]


def pixels(loader):
    """The shape and the samples of each batch of the next pass."""
    return [[str(it["data"].shape), np.ravel(it["data"])] for it in loader]


def fed(metric, step, binary=False):
    """The metric, once it has counted batch number `step` of a fixed stream."""
    scores = np.array([[(r * 7 + c * c * 3 + step) % 11 + 1 for c in range(4)] for r in range(9)])
    labels = np.array([(r * r + step) % 4 for r in range(9)])
    scores = (scores / scores.sum(1, keepdims=True)).astype(np.float32)
    metric.update(scores, np.eye(4, dtype=np.float32)[labels] if binary else labels, pad=1)
    return metric


def merged(metric, other):
    metric.merge(other)
    return metric


def raised(call):
    try:
        call()
    except rowmap.Error as error:
        return error
    raise AssertionError("nothing was raised")


WORDS = {
    **{it.__name__: it for it in (after, cache, contents, digest, fed, merged, passes, pixels)},
    **{it.__name__: it for it in (raised, resumed)},
    **dict(np=np, rowmap=rowmap, M=rowmap.metrics, T=rowmap.transforms, mx=rowmap.mxnet),
}


def run(program, **names):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rowmap.RowmapWarning)
        return eval(program, WORDS | names)


# The kinds of case.


def loaders(case):
    """A state's loader on each rank."""
    dataset, ranks = run(case["dataset"]), case["ranks"]
    program = f"it.loader({case['options']}, rank=rank, world_size=ranks)"
    return [run(program, it=dataset, rank=rank, ranks=ranks) for rank in range(ranks)]


def following(case):
    """What follows a state on each rank, and then on one rank with another batch size."""
    alone = loaders(case | {"ranks": 1, "options": case["options"].replace("=3", "=7", 1)})
    each = [passes(resumed(it, case["state"])) for it in loaders(case)]
    return [*each, passes(resumed(*alone, case["state"]), 1)]


def outcome(case, value):
    return plain(run(case["then"], it=value))


def ingest(call, folder, **more):
    """Runs a kept call of `ingest`."""
    options = call["options"] | more
    return run(
        f"rowmap.ingest({call['source']}, folder, **options)", folder=folder, options=options
    )


def index(folder):
    return json.loads(Path(folder, "rowmap.index").read_bytes().splitlines()[1])


def version(folder):
    """The digest of a cache's index, which in turn names the bytes of every shard and sidecar."""
    return blake3(Path(folder, "rowmap.index").read_bytes()).hexdigest(16)


def damage(folder):
    """Flips a bit in one of a cache's shards, and removes every other shard's sidecar."""
    first, *others = index(folder)["shards"]
    [path] = Path(folder).glob(f"shards/{first['name']}.*")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    for shard in others:
        Path(folder, "meta", f"{shard['sidecar']}.sidecar").unlink(missing_ok=True)
