"""Runs a release's own Python tests, manual and examples against the present build.

    python tests/releases/old_tests.py 1 [ARGUMENTS FOR PYTEST]

It fails unless the failures are those in the release's failing.txt, which gives the reasons.
This file is also a plugin of pytest, so that it hears of the tests that another test starts.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent.absolute()
ROOT = HERE.parents[1]
#: The present ones stand in for the release's, so its Rust examples use the present library.
PRODUCT = [".cargo", "Cargo.lock", "Cargo.toml", "python", "src", "tools"]
#: The variable that names the file to which the plugin adds each outcome.
LOG = "ROWMAP_OUTCOMES"
#: A test's name holds its parameters, which may be a whole file.
LONGEST_NAME = 160


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        name = report.nodeid.removeprefix("tests/python/")[:LONGEST_NAME].rstrip()
        with open(os.environ[LOG], "a") as log:
            print(json.dumps([name, report.outcome]), file=log)


def pytest_collectreport(report):
    if not report.passed:
        pytest_runtest_logreport(report)


def export(commit: str, folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    # With new times, or cargo would take another release's example for this one.
    subprocess.run(["tar", "-xm"], input=archive, cwd=folder, check=True)
    for name in PRODUCT:
        if (path := folder / name).is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        path.symlink_to(ROOT / name)


def outcomes(commit: str, arguments: list[str]) -> list[list[str]]:
    """The name of each of a commit's tests, with "passed", "failed" or "skipped"."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, log = Path(temporary), Path(temporary, "outcomes.jsonl")
        export(commit, folder)
        log.touch()
        environment = {
            "CARGO_TARGET_DIR": str(ROOT / "target/old-tests"),
            "PYTHONPATH": os.pathsep.join([str(ROOT / "python"), str(HERE)]),
            "PYTEST_PLUGINS": Path(__file__).stem,
            LOG: str(log),
        }
        command = [sys.executable, "-m", "pytest", "--continue-on-collection-errors", *arguments]
        status = subprocess.run(command, cwd=folder, env=os.environ | environment).returncode
        if status not in (0, 1):
            sys.exit(f"pytest did not finish: its exit status is {status}")
        return [json.loads(line) for line in log.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=sorted(it.parent.name for it in HERE.glob("*/commit")))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for pytest")
    given = parser.parse_args()
    listing = HERE / given.name / "failing.txt"
    lines = listing.read_text().splitlines() if listing.exists() else []
    listed = {line for line in lines if line and not line.startswith("#")}

    found = outcomes((HERE / given.name / "commit").read_text().strip(), given.arguments)
    failed, passed = ({name for name, it in found if it == kind} for kind in ("failed", "passed"))
    surprises = [f"fails, and is not listed: {name}" for name in sorted(failed - listed)]
    surprises += [f"passes, and is listed: {name}" for name in sorted(listed & passed - failed)]
    counts = Counter(outcome for _, outcome in found)
    print(*surprises, sep="\n")
    print(", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped")))
    print(f"{len(listed & failed)} of the {len(listed)} tests in {listing} failed")
    sys.exit(1 if surprises else 0)


if __name__ == "__main__":
    main()
