from importlib.util import find_spec
from pathlib import Path

import pytest
from isolation import python


@pytest.mark.skipif(find_spec("ray") is None, reason="Ray is not installed")
def test_on_a_real_cluster(tmp_path):
    """Runs the tests in on_ray.py, which start a cluster, where only loopback exists."""
    cases = Path(__file__).with_name("on_ray.py")
    output = python(
        *[
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            f"--basetemp={tmp_path / 'cases'}",
            cases,
        ],
        RAY_USAGE_STATS_ENABLED="0",
        # Ray picks its address by routing unless clusters of several machines are off.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # It keeps a token for the cluster in the home folder.
        HOME=str(tmp_path),
    )
    assert "skipped" not in output
