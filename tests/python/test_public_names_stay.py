"""All that a release's listings say of Python, the command and Rust is still so."""

import re
import types
from pathlib import Path

import command_api
import pytest
import python_api
import replay
import rust_api

ROOT = Path(__file__).parents[2]
ADVICE = "a program written against the release may break; see docs/compatibility.md"
every_release = pytest.mark.parametrize("release", replay.RELEASES, ids=lambda it: it.name)


def lines(release, name):
    return (release / name).read_text().splitlines()


def assert_none(lost):
    assert not lost, "\n".join([f"These no longer hold, so {ADVICE}:", *sorted(lost)])


MODULES = {
    f"{release.name}-{module}": (release, module)
    for release in replay.RELEASES
    for module in sorted({line.partition(":")[0] for line in lines(release, "python-api.txt")})
}


@pytest.mark.parametrize("name", MODULES)
def test_python_keeps_its_names_and_signatures(name):
    release, module = MODULES[name]
    if module in ("rowmap.ray", "rowmap.torch"):
        pytest.importorskip(module.removeprefix("rowmap."))
    kept = [line for line in lines(release, "python-api.txt") if line.startswith(f"{module}:")]
    assert_none(python_api.lost(kept, python_api.listing(module)))


@every_release
def test_the_command_keeps_its_flags(release):
    assert_none(set(lines(release, "command-api.txt")) - set(command_api.listing()))


@every_release
def test_the_command_keeps_its_json_and_exit_statuses(release, tmp_path, monkeypatch):
    monkeypatch.chdir(replay.restore(release, tmp_path))
    command_api.prepare()
    lost = []
    for case in replay.kept(release, "commands"):
        now = command_api.outcome(case["line"])
        lost += replay.differences(case["gives"], now, at=f"`{case['line']}`")
    assert_none(lost)


@every_release
def test_every_command_that_prints_json_is_run(release):
    found = (re.match(r"rowmap (\S+) --json ", line) for line in lines(release, "command-api.txt"))
    runs = [it for it in replay.kept(release, "commands") if it["gives"]["prints"]]
    assert {it[1] for it in found if it} == {it["line"].split()[0] for it in runs}


@pytest.mark.slow
def test_rust_keeps_its_items_under_each_feature():
    # One test, since every run of rustdoc writes the same file.
    now = {feature: set(rust_api.listing(ROOT, feature)) for feature in rust_api.FEATURES}
    lost = []
    for release in replay.RELEASES:
        kept = rust_api.sections((release / "rust-api.txt").read_text())
        assert all(kept[feature] for feature in ("", "ingest", "default"))
        for feature, facts in kept.items():
            lost += (f"[features: {feature}] {it}" for it in facts if it not in now[feature])
        lost += (it for facts in kept.values() for it in facts if it not in now["default"])
    assert_none(lost)


# The listings notice a change that can break a program, and pass an addition.

PYTHON = """
__all__ = ["Rows", "load"]
class Rows(dict):
    size = 0
    def take(self, count, seed=0, *, copy=True): pass
def load(path): pass
"""


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ('"load"]', '"load", "more"]\nmore = 1', False),
        ("seed=0,", "seed=0, step=1,", False),
        ("copy=True", "fast=False, copy=True", False),
        ("*, ", "", False),
        ("size = 0", "size = property(len)", False),
        (', "load"', "", True),
        ("size = 0", "", True),
        ("(dict)", "", True),
        ("def take", "def pick", True),
        ("count,", "n,", True),
        ("count,", "count, /,", True),
        ("seed=0", "seed=1", True),
        ("seed=0,", "step=1, seed=0,", True),
        ("seed=0, *,", "*, seed=0,", True),
        ("copy=True", "copy=True, fast", True),
    ],
)
def test_the_python_listing_tells_a_break_from_an_addition(old, new, breaks):
    def facts(source):
        module = types.ModuleType("rowmap.sample")
        exec(source, vars(module))
        return list(python_api.facts(module))

    assert old in PYTHON
    assert bool(python_api.lost(facts(PYTHON), facts(PYTHON.replace(old, new)))) == breaks


@pytest.mark.parametrize(
    ("name", "old", "new", "breaks"),
    [
        ("sample", "      --json", "      --fast  Hurry\n      --json", False),
        ("sample", "[default: 10]", "in other words [default: 10]", False),
        ("completions", "zsh]", "zsh, nu]", False),
        ("sample", "--seed", "--key", True),
        ("export", "--format <FORMAT>", "--format", True),
        ("sample", "[default: 10]", "[default: 5]", True),
        ("sample", "[OPTIONS]", "[OPTIONS] --png <SHEET>", True),
        ("export", "-o, --output", "    --output", True),
        ("eval", "[LABELS]", "<LABELS>", True),
        ("completions", "bash, ", "", True),
    ],
)
def test_the_command_listing_tells_a_break_from_an_addition(name, old, new, breaks):
    text = command_api.command(name, "-h")[1]
    assert old in text
    then, now = (set(command_api.help_facts(name, it)) for it in (text, text.replace(old, new)))
    assert bool(then - now) == breaks


def test_a_value_that_a_flag_refuses_is_not_listed(monkeypatch):
    monkeypatch.setattr(command_api, "VALUES", {"ingest --store": "arrow paper"})
    listed = [it for it in command_api.listing() if it.startswith("rowmap ingest --store takes")]
    assert listed == ["rowmap ingest --store takes a value", "rowmap ingest --store takes arrow"]


RUST = """
mod inner {
    #[derive(Clone)]
    pub struct Closed { pub rows: u64 }
    #[non_exhaustive]
    pub struct Open { pub names: Vec<String> }
    pub enum Fixed { A, B(u8) }
    #[non_exhaustive]
    pub enum Growing { C }
    pub trait Score { fn add(&mut self); }
    pub struct Handle(Box<u8>);
    impl Handle { pub fn get<T: Clone>(&self, at: usize) -> Option<(Closed, T)> { None } }
}
pub use inner::{Closed, Fixed, Growing, Handle, Open, Score};
"""


@pytest.mark.slow
def test_the_rust_listing_tells_a_break_from_an_addition(tmp_path):
    def facts(source):
        (tmp_path / "lib.rs").write_text(source)
        return set(rust_api.of_file(tmp_path / "lib.rs"))

    then = facts(RUST)
    for old, new, breaks in [
        ("inner", "moved", False),
        ("at: usize", "place: usize", False),
        ("Vec<String> }", "Vec<String>, pub more: u8 }", False),
        ("{ C }", "{ C, D }", False),
        ("self); }", "self); fn more(&self) {} }", False),
        ("Box<u8>", "Vec<u8>", False),
        ("Box<u8>);", "Box<u8>); unsafe impl Send for Handle {}", False),
        ("Growing, Handle", "Handle", True),
        ("at: usize", "at: u64", True),
        ("&self, at", "&mut self, at", True),
        ("T: Clone", "T: Copy", True),
        ("rows: u64", "rows: u32", True),
        ("rows: u64", "rows: u64, pub more: u8", True),
        ("B(u8)", "B(u8), D", True),
        ("B(u8)", "B(u8, u8)", True),
        ("pub enum Fixed", "#[non_exhaustive] pub enum Fixed", True),
        ("#[derive(Clone)]", "", True),
        ("self); }", "self); fn more(&self); }", True),
        ("trait Score", "trait Score: Send", True),
        ("Box<u8>", "std::rc::Rc<u8>", True),
    ]:
        assert old in RUST
        assert bool(then - facts(RUST.replace(old, new))) == breaks, new


def test_an_unknown_format_of_rustdoc_is_named():
    with pytest.raises(RuntimeError, match="wrote format 999"):
        rust_api.read({"format_version": 999, "items": {}})
