"""Runs torchrun and Ray where they can reach only loopback, and where nothing outlives them.

Left alone, both listen on every interface. Ray also finds its address by routing towards
8.8.8.8, and may ask cloud metadata services where it is.
"""

import functools
import os
import shutil
import subprocess
import sys

import pytest

# When the first process of a process namespace ends, the kernel kills all the others.
UNSHARE = [
    "unshare",
    *([] if os.geteuid() == 0 else ["--map-root-user"]),
    *["--net", "--pid", "--fork", "--kill-child", "--mount-proc"],
    *["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"; exit $?', "sh"],
]


@functools.cache
def refusal():
    if shutil.which("unshare") is None:
        return "unshare is not installed"
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return (trial.stderr.strip() or "unshare failed") if trial.returncode else None


def python(*arguments, cwd=None, **environment):
    """Runs Python in new network and process namespaces, and returns what it printed."""
    if refusal():
        pytest.skip(f"no network namespace can be made: {refusal()}")
    done = subprocess.run(
        [*UNSHARE, sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        cwd=cwd,
        env=os.environ | environment,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]
    return done.stdout


def torchrun(ranks, *arguments, cwd=None):
    launch = f"-m torch.distributed.run --nproc-per-node={ranks} --rdzv-backend=static"
    address = "--master-addr=127.0.0.1", "--master-port=29500"
    return python(*launch.split(), *address, *arguments, cwd=cwd, GLOO_SOCKET_IFNAME="lo")


def leave():
    """Ends a rank once every rank is done."""
    import torch.distributed as dist

    dist.barrier()
    dist.destroy_process_group()
    # Gloo's threads abort the process if they free a tensor while Python is shutting down.
    os._exit(0)
