"""The command's help is complete and true, its names are Python's, and its errors show the way."""

import inspect
import json
import re
import shlex
import typing
from pathlib import Path

import numpy as np
import pytest
import replay
from command_api import subcommands
from page_runs import save

import rowmap
from rowmap import Dataset, _native, metrics
from rowmap._options import IngestOptions, OpenOptions
from rowmap._stats import StatsOptions

MANUAL = Path(__file__).parents[2] / "docs/command.md"


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    """Runs a line in this process and in a new folder, on 80 columns. Returns all that it wrote."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("NO_COLOR", "1")

    def run(line, status=0):
        found = _native.main(["rowmap", *shlex.split(line)])
        written = "".join(capfd.readouterr())
        assert found == status, f"rowmap {line}\n{written}"
        return written

    return run


@pytest.fixture
def table(run):
    Path("train.csv").write_text("x,y,species\n0.1,0.2,ant\n0.3,0.4,bee\n0.5,0.6,cat\n")
    return rowmap.ingest("train.csv", "train.rowmap", label="species")


def flags(run, name):
    found = re.findall(r"^  (?:-\w, |    )?--?([-\w]+)", run(f"{name} --help"), re.MULTILINE)
    return {it.replace("-", "_") for it in found} - {"help"}


def examples(run, name):
    block = run(f"{name} -h").partition("\nExamples:\n")[2].partition("\n\n")[0].splitlines()
    assert all(it.startswith("  # ") for it in block[::2]), "an example was wrapped"
    return block[1::2]


# The help.


def test_every_subcommand_is_in_one_group_and_in_the_manual(run):
    completed = re.findall(r"^ +rowmap,([-\w]+)\)$", run("completions bash"), re.MULTILINE)
    assert sorted([*subcommands(), "help"]) == sorted(completed)
    assert re.findall(r"^\|.*?\| `([-\w]+)` \|", MANUAL.read_text(), re.MULTILINE) == subcommands()


def test_the_short_help_has_one_line_a_flag_on_80_columns(run):
    for name in "", *subcommands():
        text = run(f"{name} -h")
        assert max(map(len, text.splitlines())) <= 80
        assert not re.search(r"^ {7,}\S", text, re.MULTILINE), text


def test_every_subcommand_has_examples_that_run(run):
    def run_examples(name):
        lines = examples(run, name)
        assert 1 <= len(lines) <= 4 and any(f"rowmap {name}" in it for it in lines), name
        for line in re.findall(r"rowmap (?=[a-z])([^|&)\n]*)", "\n".join(lines)):
            # A folder stands in for each URL. A line that needs a server is only parsed.
            line = re.sub(r"\w+://[^/]+", "bucket", line)
            if line.startswith("get ") or "--grace" in line:
                line += " --help"
            run(f"{line} --seconds 0.01" if line.startswith("bench ") else line)

    for split in "train", "test":
        Path(f"{split}.csv").write_text("x,y,species\n0.1,0.2,ant\n0.3,0.4,bee\n0.5,0.6,cat\n")
    Path("photos").mkdir()
    for image in "photos/cat/0.png", "photos/dog/1.png", "dogs/a1.png", "dogs/b2.png":
        save(image, np.zeros((4, 4, 3), np.uint8))
    Path("dogs.csv").write_text("id,breed\nb2,pug\na1,collie\n")
    run_examples("ingest")
    assert rowmap.open("dogs.rowmap")["label"][:].tolist() == [0, 1]

    rowmap.open("train.rowmap").tag("v1")
    rowmap.open("photos.rowmap").add_columns({"embedding": np.eye(2)})
    for name in "logits", "monday", "tuesday":
        rowmap.ingest({"data": np.eye(3)}, f"{name}.rowmap")
    for name in "", *subcommands()[1:]:
        run_examples(name)


def test_the_help_lists_every_format(run, table):
    refusal = run("ingest train.csv -o other --format xls", 2).splitlines()[0]
    listed = re.search(r"One of (idx.*?)\.", run("ingest --help"), re.DOTALL)[1]
    known = refusal.partition("there are")[2]
    assert {*re.findall(r"\w+", listed)} - {"and"} == {*re.findall(r"\w+", known)} - {"and"}


# The names.


def keywords(*functions):
    """The names of these functions' optional parameters, and of these dicts of options."""
    names = set()
    for it in functions:
        if typing.is_typeddict(it):
            names |= set(it.__annotations__)
        else:
            parameters = inspect.signature(it).parameters.values()
            names |= {each.name for each in parameters if each.default is not each.empty}
    return names


METRICS = [
    it
    for it in map(vars(metrics).get, metrics.__all__)
    if it not in (metrics.Metric, metrics.Collection)
]
#: `select` is a method in Python. The command always verifies, and `checksum` takes `expect`.
READING = keywords(OpenOptions) - {"verify", "expect"} | {"select"}
#: For each subcommand: Python's options, those that are no flag, and the flags that are no option.
PYTHON = {
    "ingest": (keywords(IngestOptions), "key", "output tag"),
    "get": (keywords(rowmap.get), "folder", "output"),
    "info": (keywords(Dataset.info), "", "tag"),
    "head": (keywords(Dataset.head) | READING, "", ""),
    "sample": (keywords(Dataset.sample, Dataset.contact_sheet) | READING, "transforms", "png"),
    "stats": (keywords(Dataset.stats, StatsOptions) | READING, "column", ""),
    "export": (keywords(Dataset.export) | READING, "", "output"),
    "eval": (
        keywords(rowmap.eval, metrics._Ignore, *METRICS) | READING,
        # These are part of an argument or of a metric's name.
        "labels select top_k ord",
        "metric per_class threads predictions_tag labels_tag",
    ),
    "bench": (keywords(Dataset.bench) | READING, "", ""),
    "verify": (keywords(rowmap.verify), "", ""),
    "repair": (keywords(rowmap.repair), "", ""),
    "checksum": (keywords(rowmap.checksum) | READING | {"expect"}, "", ""),
    "diff": (keywords(rowmap.diff) | READING, "", "a_tag b_tag"),
    "tags": (keywords(rowmap.tags, rowmap.delete_tag, Dataset.tag), "", "add delete tag"),
    "copy": (keywords(rowmap.copy), "", ""),
    "drop-columns": (keywords(Dataset.drop_columns), "", ""),
    "gc": (keywords(rowmap.gc), "", ""),
    "completions": (set(), "", ""),
}


def test_the_flags_are_pythons_options(run):
    for name in subcommands():
        options, only_python, only_command = PYTHON[name]
        # A flag holds one storage option, and is repeated.
        ours = flags(run, name) - {"json", "storage_option"}
        theirs = options - {"storage_options"}
        assert theirs - ours == set(only_python.split()), name
        assert ours - theirs == set(only_command.split()), name


def test_the_flags_take_pythons_values(run):
    def values(kind):
        if typing.get_origin(kind) is typing.Literal:
            return typing.get_args(kind)
        return [value for part in typing.get_args(kind) for value in values(part)]

    hints = {
        "ingest": typing.get_type_hints(IngestOptions),
        "head": typing.get_type_hints(OpenOptions),
        "bench": {"shuffle": rowmap._options.Shuffle},
        "eval": {"average": metrics._Mean},
    }
    lines = [
        f"{name} --{option.replace('_', '-')} {value} -h"
        for name, options in hints.items()
        for option, kind in options.items()
        for value in values(kind)
    ]
    assert "ingest --row paragraph -h" in lines
    for line in lines:
        run(line)
    run("ingest --row page -h", 2)


def test_json_has_the_keys_of_pythons_reports(run, table):
    def printed(line):
        return json.loads(run(f"{line} --json"))

    cache = "train.rowmap"
    table.tag("v1")
    assert printed(f"verify {cache}") == rowmap.verify(cache)
    assert printed(f"repair {cache}") == rowmap.repair(cache)
    assert printed(f"gc {cache} --dry-run") == rowmap.gc(cache, dry_run=True)
    assert printed(f"diff {cache} {cache}") == rowmap.diff(cache, cache)
    assert printed(f"copy {cache} one").keys() == rowmap.copy(cache, "two").keys()
    assert printed(f"tags {cache}")["tags"] == [*rowmap.tags(cache).values()]
    public = {it for it in vars(table.stats("data")) if it[0] != "_"}
    assert printed(f"stats {cache} --bins 2")["columns"][0].keys() == public


def test_each_of_pythons_metrics_has_its_name_and_value_in_eval(run):
    scores = np.array([[0.75, 0.25], [0.5, 0.5], [0.125, 0.875], [0.25, 0.75]])
    rows = rowmap.ingest({"data": scores, "label": np.eye(2)[[0, 1, 1, 0]]}, "scores")
    for kind in METRICS:
        rowmap.eval(metric := kind(), rows, rows, pad=1)
        names = ",".join(metric.values())
        printed = json.loads(run(f"eval scores scores --metric {names} --pad 1 --json"))
        assert printed == metric.values()
    rowmap.eval(metric := metrics.R2(), rows, rows)
    printed = json.loads(run("eval scores scores --metric r2 --per-class --json"))
    assert printed["r2_per_output"] == list(metric.per_output())


def test_select_is_pythons(run, table):
    assert run("head train.rowmap -n 1 --select label --json") == '{"label":0}\n'
    assert run("sample train.rowmap -n 1 --select label --json").startswith('{"label":')
    assert run("checksum train.rowmap --select label").startswith(table.select("label").checksum())
    rowmap.ingest(table.select("data"), "other")
    run("diff train.rowmap other", 1)
    run("diff train.rowmap other --select data")


def test_the_options_of_open_take_effect(run, table, bucket, local_copies):
    url, rows = f"{bucket.url}/train", run("head train.rowmap")
    run(f"copy train.rowmap {url}")
    assert run("head train.rowmap --access pread --cache-size 1MiB") == rows
    for folder, size, keeps in ("kept", "1GiB", True), ("streamed", "0", False):
        assert run(f"head {url} --local {folder} --local-size {size}") == rows
        assert any(len(it.name) > 30 for it in Path(folder).rglob("*")) == keeps


# Wrong uses.


@pytest.mark.parametrize(
    ("line", "status", "way_out"),
    [
        ("", 2, "Make a cache:"),
        ("injest train.csv", 2, "'ingest'"),
        ("ingest train.csv other", 2, "--output <CACHE>"),
        ("ingest train.csv -o other --lable species", 2, "'--label'"),
        ("ingest train.csv -o other --width 8", 2, "read as csv; leave it out, or give --format"),
        ("ingest train.csv -o other --labels species", 1, "--label a field"),
        ("ingest train.csv -o other --shape 1x3", 2, "such as 3,32,32"),
        ("ingest train.csv -o other --shard-size big", 2, "such as 64MiB"),
        ("eval train.rowmap", 2, "accuracy needs labels; give CACHE"),
        ("info .", 1, "holds caches, such as .*train.rowmap"),
        ("info train.csv", 1, "make one with `rowmap ingest`"),
        ("head train.rowmap --select species", 2, '"data", "label"'),
        ("export train.rowmap -o rows.xls", 2, "or give --format"),
    ],
)
def test_a_wrong_use_is_shown_the_way_out(run, table, line, status, way_out):
    assert re.search(way_out, run(line, status))


def test_damage_names_repair(run):
    np.save("x.npy", np.ones((100, 1000), np.uint8))
    run("ingest x.npy -o cache")
    replay.damage("cache")
    for line in "head cache -n 100 --json", "stats cache", "export cache -o x.npz", "copy cache to":
        assert re.search("is damaged.*`rowmap repair`", run(line, 1))
    run("repair cache")
    run("stats cache")
