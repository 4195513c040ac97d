"""A digest of a function's own source, which is the same in every process that defines it."""

from __future__ import annotations

import contextlib
import datetime
import enum
import functools
import hashlib
import inspect
import linecache
import numbers
import operator
import os
import pathlib
import re
import types
from typing import Any

import numpy as np

from ._dtypes import as_array

#: Wrappers and containers are followed to this depth, which also ends a cycle.
_MAX_DEPTH = 16
_PLAIN = (types.NoneType, numbers.Number, str, bytes, bytearray, range, slice)
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_BUILT_IN = types.BuiltinFunctionType | types.MethodDescriptorType | types.WrapperDescriptorType
_NAMED = type | types.FunctionType | _BUILT_IN | np.ufunc
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)


def fingerprint(function: Any) -> str:
    """It covers a `partial`'s plain arguments, and no global, closure or callee."""
    return hashlib.sha256(ascii(_callable(function, 0)).encode()).hexdigest()[:32]


def _callable(function: Any, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        return None
    if isinstance(function, functools.partial):
        arguments = function.args, sorted(function.keywords.items())
        return _callable(function.func, depth + 1), _value(arguments, depth)
    if isinstance(function, types.MethodType):
        return _callable(function.__func__, depth + 1), _value(function.__self__, depth)
    wrapped = inspect.getattr_static(function, "__wrapped__", None)
    inner = None if wrapped is None else _callable(wrapped, depth + 1)
    if isinstance(function, types.FunctionType):
        code = function.__code__
        return (
            _source(code),
            _value((code, function.__defaults__, function.__kwdefaults__), depth),
            inner,
        )
    call = inspect.getattr_static(type(function), "__call__", None)
    own = _callable(call, depth + 1) if isinstance(call, types.FunctionType) else None
    return _value(function, depth), own, inner


def _source(code: types.CodeType) -> str | None:
    """The text adds defaults and decorators to the compiled code, but cannot stand in for it.

    It may be missing, or edited since it was imported. That of a lambda is its whole line.
    """
    if code.co_name == "<lambda>":
        return None
    # `inspect.getsource` would first look through every module, which a fresh call cannot afford.
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    try:
        return "".join(inspect.getblock(lines)).strip()
    except Exception:  # An edited file may not even tokenize.
        return None


def _value(value: Any, depth: int) -> Any:
    """Plain data as it is, and any other object by the name of its type."""

    def each(values: Any) -> list[Any]:
        return [_value(it, depth + 1) for it in values] if depth < _MAX_DEPTH else []

    if isinstance(value, types.CodeType):
        names = value.co_names, value.co_varnames, value.co_freevars
        handlers = getattr(value, "co_exceptiontable", None)
        return value.co_code, handlers, names, each(value.co_consts)
    if isinstance(value, functools.partial) or (
        isinstance(value, types.FunctionType) and value.__name__ == "<lambda>"
    ):
        # These have no name to go by.
        return _callable(value, depth + 1)
    if hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray):
        # A tensor of torch or JAX, unless it is one that NumPy cannot hold.
        with contextlib.suppress(Exception):
            value = as_array(value)
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            return each([value.tolist()])
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, enum.Enum | np.dtype) or type(value).__name__ == "dtype":
        return str(value)
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, _TIMES):
        # The `repr` of a time zone may hold its address.
        return type(value).__name__, str(value)
    if isinstance(value, _GETTERS):
        return each(value.__reduce__())
    if isinstance(value, re.Pattern):
        return value.pattern, value.flags
    if isinstance(value, pathlib.PurePath):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return each(value)
    if isinstance(value, set | frozenset):
        return sorted(map(ascii, each(value)))
    if isinstance(value, dict):
        return each(value.items())
    named = value if isinstance(value, _NAMED) else type(value)
    return getattr(named, "__qualname__", named.__name__)
