"""`storage_options`: keeping them in force for a call, and for the processes that work for it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from . import _native

StorageOptions = Mapping[str, Any]

#: Every request looks through a scope's URLs, so more than this are cut down to their buckets.
_MAX_URLS = 64
#: The options of an ingest that may be URLs.
_PLACES = "labels", "like", "root", "masks", "classes"


class StorageScope:
    """Applies options to the URLs among `places` for a `with` block, and to what is opened in it.

    Unpickled, it applies those that were in force and are no secret, for as long as it lives.
    """

    def __init__(self, options: StorageOptions | None, *places: Any) -> None:
        self._urls = _urls(places)
        self._scopes = [] if options is None else [_scope(options, self._urls)]

    def __enter__(self) -> StorageScope:
        return self

    def __exit__(self, *_: object) -> None:
        self._scopes = []

    def __getstate__(self) -> dict[str, StorageOptions | None]:
        return {url: _native.public_storage_options(url) for url in self._urls}

    def __setstate__(self, state: dict[str, StorageOptions | None]) -> None:
        self._urls = list(state)
        self._scopes = [_scope(options, [url]) for url, options in state.items() if options]


def ingest_scope(options: dict[str, Any], *places: Any) -> StorageScope:
    """Takes `storage_options` out of an ingest's options, several of which may be URLs too."""
    given = options.pop("storage_options", None)
    return StorageScope(given, *places, *map(options.get, _PLACES))


def _scope(options: StorageOptions, urls: list[str]) -> _native.StorageScope:
    return _native.StorageScope(urls, {"storage_options": options})


def _urls(places: Iterable[Any]) -> list[str]:
    """An open dataset is left out, since it has options of its own."""
    paths = [
        it for it in places if isinstance(it, str | os.PathLike) and not hasattr(it, "_native")
    ]
    urls = [it for it in map(os.fsdecode, paths) if ":" in it and _native.is_url(it)]
    if len(urls) > _MAX_URLS:
        urls = ["/".join([part for part in url.split("/") if part][:2]) for url in urls]
    return list(dict.fromkeys(urls))
