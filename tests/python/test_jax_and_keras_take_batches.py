"""JAX takes a plain loader's batches, and Keras the loader, whichever is imported first."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def run(*arguments, needs=(), **environment):
    for name in needs:
        if importlib.util.find_spec(name) is None:
            pytest.skip(f"{name} is not installed")
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", **environment}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done


def test_jax_imported_after_rowmap():
    run(HERE / "on_jax.py", needs=["jax"])


def test_jax_imported_before_rowmap():
    run("-c", "import jax, rowmap; assert jax.tree.leaves(rowmap.Batch(a=1)) == [1]", needs=["jax"])


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_keras(backend, tmp_path):
    # The script imports Keras first, so on one backend rowmap is imported before it runs.
    first = "import rowmap; " if backend == "jax" else ""
    script = f"{first}import runpy; runpy.run_path({str(HERE / 'on_keras.py')!r})"
    needs = ["keras", "torch", backend]
    run("-c", script, needs=needs, KERAS_BACKEND=backend, KERAS_HOME=str(tmp_path))


def test_waiting_for_a_framework_leaves_its_import_as_it_was(tmp_path):
    """This `jax` has no pytrees, as a later version might not."""
    (tmp_path / "jax.py").write_text("loader = type(__spec__.loader).__name__")
    script = """
import importlib.util, sys, rowmap
assert importlib.util.find_spec("jax").origin.endswith("jax.py")
assert not {"jax", "keras", "ml_dtypes", "torch"} & set(sys.modules)
import jax
assert jax.loader == "SourceFileLoader"
"""
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    assert "jax will not take rowmap's batches" in run("-c", script, PYTHONPATH=path).stderr
