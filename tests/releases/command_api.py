"""Lists the command's subcommands and flags from its help, and runs lines that print JSON."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import sys
import tempfile
from unittest import mock

import replay

import rowmap
from rowmap.__main__ import main


def command(*arguments):
    """The exit status and output of the command. It runs in this process, which is far quicker."""
    handler, streams = signal.getsignal(signal.SIGINT), {it: os.dup(it) for it in (1, 2)}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        os.dup2(out.fileno(), 1)
        os.dup2(err.fileno(), 2)
        try:
            plain = mock.patch.dict(os.environ, NO_COLOR="1")
            with plain, mock.patch.object(sys, "argv", ["rowmap", *arguments]):
                status = main()
        finally:
            signal.signal(signal.SIGINT, handler)
            for number, saved in streams.items():
                os.dup2(saved, number)
                os.close(saved)
        out.seek(0)
        return status, out.read()


# Subcommands and flags.

#: The values of flags whose help names them only in prose.
VALUES = {
    "bench --shuffle": "off whole block",
    "eval --average": "macro micro weighted binary",
    "export --format": "parquet arrow npz csv",
    "ingest --decimal": ". ,",
    "ingest --delimiter": "tab space \\t ;",
    "ingest --dtype": "bool u8 i8 u16 i16 u32 i32 u64 i64 f16 bf16 f32 f64",
    "ingest --exif": "yes no",
    "ingest --header": "yes no true false",
    "ingest --index-base": "0 1",
    "ingest --label": "-1",
    "ingest --layout": "chw hwc",
    "ingest --na": "-200",
    "ingest --on-error": "fail skip",
    "ingest --shape": "3,32,32",
    "ingest --shard-size": "4096 16MiB 1GB",
    "ingest --store": "arrow parquet",
    "stats --range": "-1,1",
    "verify --access": "mmap pread",
}


def subcommands():
    return re.findall(r"^  (\w\S*)", command("-h")[1].partition("\nOptions:")[0], re.MULTILINE)


def listing():
    """One fact a line. An addition only adds lines."""
    facts = [*help_facts("rowmap", command("--help")[1])]
    for name in subcommands():
        facts += help_facts(f"rowmap {name}", command(name, "--help")[1])
    for flag, values in VALUES.items():
        # A value is parsed before a later --help is obeyed.
        taken = [it for it in values.split() if command(*flag.split(), it, "--help")[0] == 0]
        facts += (f"rowmap {flag} takes {value}" for value in taken)
    return facts


def help_facts(name, text):
    usage = re.search(r"^Usage: (.*)", text, re.MULTILINE)[1]
    needed = re.sub(r"\[.*?\]|\.\.\.", "", re.sub(r"(--\S+) <.*?>", r"\1", usage)).split()
    flags, count = [it for it in needed if it[:2] == "--"], sum(it[0] == "<" for it in needed)
    yield f"{name} needs {count} arguments and the flags ({' '.join(flags)})"
    place = 0
    for entry in re.findall(r"^ {2,6}[-<\[].*(?:\n+ {7,}.*)*", text, re.MULTILINE):
        head, *rest = re.split(r"\s{2,}", entry.strip(), maxsplit=1)
        if spellings := re.findall(r"(?:^|, )(-[-\w]+)", head):
            subject = f"{name} {spellings[-1]}"
            yield f"{subject} {'takes a value' if '<' in head else 'is a switch'}"
            yield from (f"{subject} is also {it}" for it in spellings[:-1])
        else:
            subject, place = f"{name} argument {place}", place + 1
            yield f"{subject} takes a value"
        if head.endswith("..."):
            yield f"{subject} may be repeated"
        about = " ".join("".join(rest).split())
        # These words, and any default of several, are descriptions and not values.
        for default in re.findall(r"\[default: (?!recognised|all|NAME)(\S+)\]", about):
            yield f"{subject} is by default {default}"
        for values in re.findall(r"\[possible values: (.*?)\]", about):
            yield from (f"{subject} takes {value}" for value in values.split(", "))


# What they print.

METRICS = "accuracy,top2-accuracy,cross-entropy,perplexity,precision,recall,f1,confusion-matrix"
#: They run in this order, in a release's folder after `prepare`.
LINES = [
    "ingest sources/csv/first.csv -o trial/new --label kind --drop 0 --na - --on-error skip",
    "ingest sources/csv/more.csv -o trial/new --append --na - --on-error skip",
    "gc trial/new --dry-run",
    "gc trial/new",
    "info caches/rows",
    "info trial/stale",
    "info trial/orphan",
    "head caches/rows -n 3",
    "head caches/libsvm -n 2",
    "head caches/csv",
    "sample caches/tokens",
    "sample caches/csv -n 3 --seed 4",
    "stats caches/csv",
    "stats caches/lst --select data --range 0,100",
    "checksum caches/csv",
    f"checksum caches/csv --expect {'0' * 64}",
    f"eval trial/scores trial/scores --metric {METRICS}",
    "eval trial/scores:data trial/scores:label --metric f1,cross-entropy --average micro --logits",
    "eval trial/scores:data trial/scores:data --metric binary-cross-entropy,mse,mae",
    "eval trial/scores --metric l1-norm,l2-norm",
    "eval trial/scores --metric norm",
    "verify caches/csv-parquet",
    "verify trial/damaged",
    "repair trial/damaged",
    "bench caches/rows --seconds 0.01",
    "get mnist -o trial/mnist --mirror MIRROR",
    "info trial/absent",
    "head caches/csv --no-such-flag",
]


def prepare():
    """Makes what the lines need besides the release's caches."""
    shutil.rmtree("trial", ignore_errors=True)
    shutil.copytree("caches/idx", "trial/damaged")
    replay.damage("trial/damaged")
    scores = [[0.5, 0.25, 0.25], [0.125, 0.625, 0.25], [0.25, 0.125, 0.625], [0.75, 0.125, 0.125]]
    rowmap.ingest({"data": scores, "label": [0, 1, 1, 2]}, "trial/scores")
    # `get` downloads nothing if it finds caches that were made of files in its own folder.
    os.makedirs("trial/mnist/downloads/mnist")
    for cache in "stale", "orphan", "mnist/train", "mnist/test":
        source = f"trial/mnist/downloads/mnist/{os.path.basename(cache)}.svm"
        rowmap.ingest(shutil.copy("sources/libsvm/first.svm", source), f"trial/{cache}")
    os.truncate("trial/mnist/downloads/mnist/stale.svm", 0)
    os.remove("trial/mnist/downloads/mnist/orphan.svm")


def outcome(line):
    """A line's exit status, and the JSON that it prints."""
    # Should `get` try to download, it finds a port of this process that refuses it.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        line = line.replace("MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        status, output = command(*shlex.split(line), "--json")
    printed = [replay.without_prose(replay.plain(json.loads(it))) for it in output.splitlines()]
    if line.startswith(("bench", "gc")):
        # Their figures are times, and the sizes of files that hold paths.
        printed = [{key: type(value).__name__ for key, value in it.items()} for it in printed]
    return {"status": status, "prints": printed}


def record():
    prepare()
    return [{"line": line, "gives": outcome(line)} for line in LINES]
