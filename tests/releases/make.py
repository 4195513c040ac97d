"""Keeps what a release writes, in tests/releases/NAME, to test every later release against.

    python tests/releases/make.py 2 COMMIT

It exports the commit, builds its wheel, and runs record.py with that wheel in a new environment.
It never replaces a release's folder: what was released does not change.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rust_api

HERE = Path(__file__).parent.absolute()
#: What writes the sources, and what the optional modules import.
PACKAGES = ["blake3", "maturin", "pillow", "pyarrow", "ray", "torch"]


def run(*command, **options):
    return subprocess.run(command, check=True, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", help="the folder to make, which begins with a digit")
    parser.add_argument("commit")
    parser.add_argument("--wheel", type=Path, help="that commit's wheel, if it is already built")
    given = parser.parse_args()
    release = HERE / given.name
    if release.exists() or not given.name[:1].isdigit():
        parser.error(f"{release} exists" if release.exists() else "a name begins with a digit")
    found = ["git", "rev-parse", "--verify", f"{given.commit}^{{commit}}"]
    commit = run(*found, cwd=HERE, stdout=subprocess.PIPE, text=True).stdout

    with tempfile.TemporaryDirectory() as temporary:
        source, made, tools = (Path(temporary, it) for it in ("source", "made", "venv/bin"))
        source.mkdir()
        made.mkdir()
        archive = run("git", "archive", commit.strip(), cwd=HERE.parents[1], stdout=subprocess.PIPE)
        run("tar", "-x", input=archive.stdout, cwd=source)

        run(sys.executable, "-m", "venv", tools.parent)
        run(tools / "pip", "install", "--quiet", "uv")
        install = [tools / "uv", "pip", "install", "--quiet", "--python", tools / "python"]
        run(*install, *PACKAGES)
        if not (wheel := given.wheel):
            build = ["build", "--locked", "--interpreter", tools / "python", "--out", "wheels"]
            run(tools / "maturin", *build, cwd=source)
            [wheel] = source.glob("wheels/*.whl")
        run(*install, wheel)

        run(tools / "python", HERE / "record.py", made)
        (made / "rust-api.txt").write_text(rust_api.record(source))
        (made / "commit").write_text(commit)
        shutil.copytree(made, release)


if __name__ == "__main__":
    main()
