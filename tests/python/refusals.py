"""Runs a function in a process of its own, where system calls fail as on a cluster's mounts."""

import ctypes
import errno
import os
import platform
import struct
import subprocess
import sys

import pytest

# Each call's number on x86-64, and on arm64 if it exists there.
NUMBERS = {
    "chmod": (90, None),
    "fadvise": (221, 223),
    "fallocate": (285, 47),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fdatasync": (75, 83),
    "flock": (73, 32),
    "fsync": (74, 82),
    "link": (86, None),
    "linkat": (265, 37),
    "madvise": (28, 233),
    "mincore": (27, 232),
    "mmap": (9, 222),
    "preadv2": (327, 286),
    "renameat2": (316, 276),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "sync_file_range": (277, 84),
    "utimensat": (280, 88),
}
MACHINES = ["x86_64", "aarch64"]
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 6
FAIL, ALLOW = 0x50000, 0x7FFF0000
MMAP_FLAGS, MAP_ANONYMOUS = 40, 0x20

needs_seccomp = pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() not in MACHINES,
    reason="calls are refused through Linux's seccomp",
)


def refuse(**calls):
    """Makes each call fail with its errno from now on, or do nothing if that is 0.

    Of `mmap`, only maps of files fail. Threads that are already running are not affected.
    """
    steps = []
    for name, code in calls.items():
        number = NUMBERS[name][MACHINES.index(platform.machine())]
        of_files = [(LOAD, 0, 0, MMAP_FLAGS), (IF_ANY_BIT, 1, 0, MAP_ANONYMOUS)]
        refusal = [*(of_files if name == "mmap" else []), (RETURN, 0, 0, FAIL | code)]
        if number is not None:
            steps += [(LOAD, 0, 0, 0), (IF_EQUAL, 0, len(refusal), number), *refusal]
    steps.append((RETURN, 0, 0, ALLOW))
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in steps))
    prctl, no_new_privileges, set_filter = ctypes.CDLL(None).prctl, (38, 1, 0), (22, 2)
    assert prctl(*no_new_privileges, 0, 0) == 0
    assert prctl(*set_filter, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0) == 0


def refuse_all_that_is_optional():
    refuse(**{name: errno.ENOSYS for name in NUMBERS if name != "mmap"})


def run(function, folder, *arguments):
    """Calls a test module's function in a new Python, with `folder` as its working directory."""
    call = f"import {function.__module__} as it; it.{function.__name__}(*{arguments!r})"
    paths = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", call],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done


def fork(job, *arguments):
    """Starts `job` in a child, and returns its process id."""
    if child := os.fork():
        return child
    try:
        job(*arguments)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
