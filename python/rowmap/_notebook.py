"""A job's progress bar in a notebook. Only a kernel imports this, when the native module asks."""

from __future__ import annotations

import os
import sys
from typing import Any


class ProgressBar:
    """One output of the running cell, which is changed in place."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._id: str | None = None

    def draw(self, stage: str, fraction: float | None, seconds: int) -> None:
        minutes, seconds = divmod(seconds, 60)
        value, text = "", f"{minutes}:{seconds:02}"
        if fraction is not None:
            value, text = f' value="{fraction:.3f}"', f"{int(fraction * 100)}% {text}"
        bar = f'<progress{value} style="width:20em;vertical-align:middle"></progress>'
        self._show({"text/plain": f"{stage} {text}", "text/html": f"{stage} {bar} {text}"})

    def clear(self) -> None:
        if self._id is not None:
            self._show({"text/plain": ""})

    def _show(self, data: dict[str, str]) -> None:
        is_update, self._id = self._id is not None, self._id or os.urandom(16).hex()
        self._shell.display_pub.publish(data, transient={"display_id": self._id}, update=is_update)


def progress_bar() -> ProgressBar | None:
    """A bar, unless this is no kernel or a process that was forked from one."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    shell = get_shell() if get_shell else None
    session = getattr(getattr(shell, "kernel", None), "session", None)
    is_kernel = session is not None and getattr(session, "pid", os.getpid()) == os.getpid()
    return ProgressBar(shell) if is_kernel else None
