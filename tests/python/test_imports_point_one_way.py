"""No module imports itself by way of others.

In Python every import counts: those under `TYPE_CHECKING`, inside functions and in the native
module's stub, and those that the native module makes at run time.
"""

import pickle
from pathlib import Path

import pytest
from import_graphs import NATIVE, find_cycle, python_graph

import rowmap

ROOT = Path(__file__).parents[2]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_python_package_has_no_cycle():
    cycle = find_cycle(python_graph(ROOT / "python"))
    assert not cycle, " imports ".join(cycle)


def test_the_modules_that_the_native_module_imports_exist():
    graph = python_graph(ROOT / "python")
    assert {"rowmap._errors"} <= graph[NATIVE] <= graph.keys()


@pytest.mark.parametrize(
    ("module", "name"), [("_integrity", "Checksum"), ("_loader", "Loader"), ("_values", "Batch")]
)
def test_pickle_finds_a_class_in_the_module_that_release_1_had_it_in(module, name):
    assert pickle.loads(f"crowmap.{module}\n{name}\n.".encode()) is getattr(rowmap, name)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("rowmap/low.py", "from .high import Name"),
        ("rowmap/low.py", "from . import high"),
        ("rowmap/low.py", "from . import Name"),
        ("rowmap/low.py", "import rowmap.high"),
        ("rowmap/low.py", "if TYPE_CHECKING:\n    from rowmap.high import Name"),
        ("rowmap/low.py", "def call():\n    from .high import Name"),
        ("rowmap/sub/__init__.py", "from ..high import Name"),
        ("rowmap/_native.pyi", "from .high import Name"),
        ("src/lib.rs", 'py.import("rowmap.high")'),
    ],
)
def test_every_kind_of_python_import_can_close_a_cycle(tmp_path, file, text):
    package = {
        "rowmap/__init__.py": "from .high import Name",
        "rowmap/high.py": "from . import _native, low, sub",
        "rowmap/low.py": "import numpy",
        "rowmap/sub/__init__.py": "from .. import low",
        "rowmap/_native.pyi": "from .low import Name",
        "src/lib.rs": '#[pyclass(module = "rowmap._native")]',
    }
    write(tmp_path, package)
    assert not find_cycle(python_graph(tmp_path))
    write(tmp_path, {file: text})
    assert "rowmap.high" in find_cycle(python_graph(tmp_path))
