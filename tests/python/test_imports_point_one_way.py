"""No module imports itself by way of others.

In Python every import counts: those under `TYPE_CHECKING`, inside functions and in the native
module's stub, and those that the native module makes at run time. In Rust every path within the
crate counts, in unit tests too, and leads through re-exports to the file that defines the item.
"""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from import_graphs import NATIVE, find_cycle, python_graph, rust_graph, rust_imports

import rowmap

ROOT = Path(__file__).parents[2]
LAYERED_FOLDERS = ["format", "storage", "table", "version", "load/prefetch"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_python_package_has_no_cycle():
    cycle = find_cycle(python_graph(ROOT / "python"))
    assert not cycle, " imports ".join(cycle)


def test_importing_rowmap_leaves_the_slow_modules_for_later():
    script = "import sys, numpy; old = {*sys.modules}; import rowmap; print(*{*sys.modules} - old)"
    added = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "rowmap._dataset" in added
    slow = "concurrent decimal hashlib logging multiprocessing pathlib subprocess zoneinfo"
    assert not added & set(slow.split())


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


@pytest.fixture(scope="module")
def library():
    return rust_imports(ROOT / "src")


@pytest.mark.parametrize(
    "folder", ["", *(it for it in LAYERED_FOLDERS if (ROOT / "src" / it).is_dir())]
)
def test_the_rust_library_has_no_cycle(library, folder):
    graph = rust_graph(library, folder)
    assert any(graph.values()), "no import was found"
    cycle = find_cycle(graph)
    assert not cycle, f"in src/{folder}: " + " uses ".join(cycle)


CRATE = {
    "lib.rs": "mod base; mod table; pub use table::High;",
    "base.rs": "pub struct Base;",
    "table/mod.rs": "mod high; mod low; pub use high::High; pub(crate) use self::low::Low;",
    "table/high.rs": "use super::Low; use crate::base::Base; pub struct High(Low, Base);",
    "table/low.rs": "pub struct Low;",
}


def cycle_after_adding(folder, within, additions):
    write(folder, {name: f"{text}\n{additions.get(name, '')}" for name, text in CRATE.items()})
    return set(find_cycle(rust_graph(rust_imports(folder), within)))


@pytest.mark.parametrize(
    "text",
    [
        "use crate::table::High;",
        "use crate::High;",
        "pub use crate::table::High;",
        "use crate::{base::Base as Same, table::{self}};",
        "fn call() { super::table::High::new::<u8>(); }",
        "macro_rules! make { () => { $crate::table::High }; }",
        "#[cfg(test)] mod tests { use crate::High; }",
        """const A: [char; 1] = ['"']; const B: &str = "//"; use crate::High; // " """,
    ],
)
def test_every_kind_of_rust_path_can_close_a_cycle_of_top_level_modules(tmp_path, text):
    assert cycle_after_adding(tmp_path, "", {"base.rs": text}) == {"base", "table"}


@pytest.mark.parametrize(
    "text",
    [
        "use super::high::High;",
        "use super::High;",
        "use crate::High;",
        "use super::*; fn call(_: High) {}",
        "mod tests { use super::super::High; }",
    ],
)
def test_every_kind_of_rust_path_can_close_a_cycle_of_files(tmp_path, text):
    assert cycle_after_adding(tmp_path, "table", {"table/low.rs": text}) == {"high", "low"}


def test_a_mod_rs_with_code_of_its_own_can_be_in_a_cycle(tmp_path):
    additions = {"table/mod.rs": "struct Shared(Low);", "table/low.rs": "use super::Shared;"}
    assert cycle_after_adding(tmp_path, "table", additions) == {"mod", "low"}


@pytest.mark.parametrize(
    "text",
    [
        "/// See [`crate::table::High`].",
        "/* use crate::High; */",
        'const A: &str = "crate::High"; const B: &str = r#"" crate::High "#;',
        "mod tests { use super::*; }",
        "pub(in crate::table) struct Shared;",
    ],
)
def test_what_is_no_rust_import_closes_no_cycle(tmp_path, text):
    assert not cycle_after_adding(tmp_path, "", {"base.rs": text})
    assert not cycle_after_adding(tmp_path, "table", {"table/low.rs": text})
