"""Runs code in a process that may allocate only so much more than it had at the start."""

import subprocess
import sys
import textwrap

import pytest

PROGRAM = """
import os, resource
# Each thread's stack counts, so there are as few as on a small machine.
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import numpy as np
import rowmap
{before}
used = next(int(it.split()[1]) << 10 for it in open("/proc/self/status") if "VmData" in it)
resource.setrlimit(resource.RLIMIT_DATA, (used + ({megabytes} << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
{code}
"""


def run(code, megabytes, cwd, before=""):
    """Returns what `code` printed. Mapped files do not count."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces RLIMIT_DATA")
    parts = dict(before=textwrap.dedent(before), code=textwrap.dedent(code), megabytes=megabytes)
    command = [sys.executable, "-c", PROGRAM.format(**parts)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
