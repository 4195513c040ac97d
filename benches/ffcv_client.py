"""Calls FFCV, which needs an environment of its own. ROWMAP_FFCV_PYTHON names its interpreter."""

from __future__ import annotations

import atexit
import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any


def _command(*arguments: Any) -> list[Any]:
    return [
        os.environ["ROWMAP_FFCV_PYTHON"],
        Path(__file__).with_name("ffcv_server.py"),
        *arguments,
    ]


@functools.cache
def _server() -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    server = subprocess.Popen(_command("serve"), stdin=pipe, stdout=pipe, text=True)
    atexit.register(server.terminate)
    return server


def write(source: Path, file: Path, mode: str) -> None:
    subprocess.run(_command("write", source, file, mode), check=True, stderr=subprocess.DEVNULL)


def ask(question: str, workload: str, file: Path) -> Any:
    """The `time` of an epoch, the `mean` of each channel over one, or the `first` batch."""
    print(json.dumps([question, workload, str(file)]), file=_server().stdin, flush=True)
    return json.loads(_server().stdout.readline())
