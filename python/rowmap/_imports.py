"""Calls that wait for another package's import, so that rowmap need not import it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._errors import warn

_waiting: dict[str, list[Callable[[], None]]] = {}


def when_imported(package: str, call: Callable[[], None]) -> None:
    """Makes the call now if the package is imported, and otherwise as soon as it has been."""
    if sys.modules.get(package) is not None:
        _call(package, call)
        return
    if call not in _waiting.setdefault(package, []):
        _waiting[package].append(call)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _call(package: str, call: Callable[[], None]) -> None:
    try:
        call()
    except Exception as error:
        # A program may use both packages and never pass a batch between them.
        warn([f"this version of {package} will not take rowmap's batches directly: {error!r}"])


class _Finder:
    """Finds an awaited package through the other finders, and adds the call to its loading."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another package's finder may ask all finders in turn, as this one does.
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [it for it in sys.meta_path if hasattr(it, "find_spec")]
            spec = next(filter(None, (it.find_spec(name, path, target) for it in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a package's loader until the package runs."""

    def __init__(self, loader: Any, spec: ModuleSpec) -> None:
        self._loader, self._spec = loader, spec

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for call in _waiting.pop(self._spec.name, []):
            _call(self._spec.name, call)


_FINDER = _Finder()
