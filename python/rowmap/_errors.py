"""The exceptions, each of which is also the built-in one that a caller would expect."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import TYPE_CHECKING

from ._report import Verification

if TYPE_CHECKING:
    from pathlib import Path


class Error(Exception):
    """The base of every error that rowmap raises."""

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        for name, value in details.items():
            setattr(self, name, value)

    def __str__(self) -> str:
        return str(self.args[0])


class UsageError(Error, ValueError):
    """An argument makes no sense."""


class OptionError(UsageError, TypeError):
    """An option is unknown, or has the wrong type."""


class FileError(Error, OSError):
    """The operating system refused a read or a write."""

    #: A URL is text. A path can be too, if the process can open no more files.
    path: Path | str

    def __reduce__(self) -> tuple[type[FileError], tuple[object, ...], dict[str, object]]:
        # `errno` is a slot of OSError, which pickles it only when it is an argument.
        return type(self), self.args, {**vars(self), "errno": self.errno}


class NotFoundError(FileError, FileNotFoundError):
    """A file or folder does not exist."""


class SourceError(Error, ValueError):
    """A source cannot be read as it stands. Lines count from 1, and records from 0."""

    #: A URL is text.
    path: Path | str
    line: int | None
    record: int | None
    field: str | None


class CorruptError(Error):
    """A cache's bytes are not the ones that were written. Its other rows stay readable.

    When `verify` raises it, `report` is the whole report.
    """

    report: Verification | None = None
    #: A URL is text.
    path: Path | str
    column: str | None
    rows: range | None


class CacheError(Error):
    """A folder is no cache, or not one that this version or this call can use."""

    #: A URL is text.
    path: Path | str


class RowError(Error, ValueError):
    """One row holds a value that a transform or a metric cannot take."""

    column: str
    row: int


class MismatchError(Error, ValueError):
    """Two things that must agree do not. Where a part is not known, it is `None`."""

    what: str | None = None
    expected: str | None = None
    actual: str | None = None


class OutOfRangeError(Error, IndexError):
    """A row number is past the end."""


class NoColumnError(Error, KeyError):
    """No column has this name."""


class RowmapWarning(UserWarning):
    """Something worked, but maybe not as the caller meant."""


def counted(number: int, noun: str, plural: str = "s") -> str:
    """A number and a noun that agrees with it."""
    return f"{number} {noun}{'' if number == 1 else plural}"


def warn(messages: Iterable[str]) -> None:
    """Issues warnings that point at the caller of this package, with control characters escaped."""
    for message in messages:
        frame: FrameType | None = sys._getframe()
        level = 1
        while (
            frame is not None and str(frame.f_globals.get("__package__")).split(".")[0] == "rowmap"
        ):
            frame, level = frame.f_back, level + 1
        shown = "".join(it if it.isprintable() else ascii(it)[1:-1] for it in message)
        warnings.warn(shown, RowmapWarning, stacklevel=level)


def add_note(error: Exception, note: str) -> None:
    """Adds a line to what an error's traceback shows."""
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:  # Python 3.10 shows no notes.
        warn([note])
