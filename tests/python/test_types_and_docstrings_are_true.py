"""The annotations say what the package does, and every public name and option is documented.

`mypy` checks `typed_program.py`, which uses them as a user would.
"""

import importlib
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import python_api

import rowmap
from rowmap import _options, _stats

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_stub_matches_the_native_module(tmp_path):
    # PyO3 lists every name in `__all__`, which the stub need not repeat.
    (tmp_path / "allowed").write_text("rowmap._native.__all__\n")
    command = ["-m", "mypy.stubtest", "rowmap._native", "--allowlist", tmp_path / "allowed"]
    command += "--mypy-config-file", "pyproject.toml"
    done = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", python_api.modules())
def test_every_public_name_has_a_docstring_and_a_page(name):
    if name in ("rowmap.ray", "rowmap.torch"):
        pytest.importorskip(name.removeprefix("rowmap."))
    module, bare = importlib.import_module(name), []
    assert any(f"::: {name}\n" in page.read_text() for page in ROOT.glob("docs/api/*.md"))
    for own in module.__all__:
        value = getattr(module, own)
        if callable(value) and not value.__doc__:
            bare.append(own)
        for member, it in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = getattr(it, "fget", it)
            is_ours = inspect.isfunction(function) and function.__module__.startswith("rowmap")
            if is_ours and member[0] != "_" and not inspect.getdoc(it):
                bare.append(f"{own}.{member}")
    assert not bare


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (rowmap.ingest, _options.IngestOptions),
        (rowmap.open, _options.OpenOptions),
        (rowmap.Dataset.loader, _options.LoaderOptions),
        (rowmap.Dataset.map, _options.MapOptions),
        (rowmap.Dataset.stats, _stats.StatsOptions),
    ],
)
def test_a_docstring_lists_every_option(function, options):
    entries = re.findall(r"^    (\w+(?:, \w+)*): ", inspect.getdoc(function), re.MULTILINE)
    listed = {name for entry in entries for name in entry.split(", ")}
    assert listed - inspect.signature(function).parameters.keys() == options.__optional_keys__


@pytest.fixture
def ds(tmp_path):
    return rowmap.ingest({"x": np.arange(8)}, tmp_path / "cache")


@pytest.mark.parametrize("keyword", ["worker", "defer_scaling", "gathered"])
def test_a_loader_takes_only_its_documented_options(ds, keyword):
    for rows in ds, rowmap.Mixture({"a": ds}, {"a": 1}):
        with pytest.raises(rowmap.OptionError, match=f"^{keyword}: .* there are apply, .*workers"):
            rows.loader(2, **{keyword: True})
        assert rows.loader(2, **{keyword: None}).batch_size == 2


def test_an_unknown_option_is_told_the_documented_ones(ds, tmp_path):
    with pytest.raises(rowmap.OptionError, match="^long_delimiter: .*storage_options"):
        rowmap.ingest(ds, tmp_path / "other", long_delimiter="::")
    with pytest.raises(rowmap.OptionError, match="^tags: .* tag, verify$"):
        rowmap.open(ds, tags="v1")


def test_a_report_has_exactly_the_attributes_that_its_class_declares(ds, tmp_path):
    untagged = ds.info()
    ds.tag("v1")
    reports = {
        rowmap.Info: untagged,
        rowmap.Verification: ds.verify(),
        rowmap.Repaired: rowmap.repair(ds),
        rowmap.Copied: rowmap.copy(ds, tmp_path / "copy"),
        rowmap.Freed: rowmap.gc(ds),
        rowmap.Diff: rowmap.diff(ds, ds),
        rowmap.Bench: ds.bench(seconds=0.01),
        rowmap.TagInfo: rowmap.tags(ds)["v1"],
    }
    for kind, report in reports.items():
        declared = inspect.get_annotations(kind).keys()
        assert type(report) is kind and report.keys() <= declared
        assert [it for it in declared if not hasattr(report, it)] == []
        assert pickle.loads(pickle.dumps(report)) == report
    assert (untagged.tag, untagged.tags, reports[rowmap.Freed].files_spared) == (None, [], 0)
    assert rowmap.open(ds, tag="v1").info().tag == "v1"


def test_a_loaders_type_takes_what_it_yields():
    assert rowmap.Loader[int].__origin__ is rowmap.Loader
    assert rowmap.MixtureLoader[int].__origin__ is rowmap.MixtureLoader
