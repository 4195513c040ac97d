"""What a reporting command returns."""

from __future__ import annotations

from typing import Any


class Report(dict[str, Any]):
    """What the command's `--json` prints, by key or as attributes. It prints as its text."""

    def __init__(self, fields: dict[str, Any], text: str) -> None:
        super().__init__(fields)
        self._text = text

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __repr__(self) -> str:
        return self._text
