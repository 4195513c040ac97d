"""Lists the Python package's public names and signatures, one fact a line.

An addition only adds lines. A change that can break a caller changes or removes one.
"""

import dis
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import sys
from inspect import Parameter

import rowmap

#: The special methods that a program uses, as opposed to those that pickle or dataclasses use.
SPECIAL = re.compile(r"__(array|format|fspath|getitems?|init|iter|len|next)__")


def modules():
    found = pkgutil.walk_packages(rowmap.__path__, "rowmap.")
    return ["rowmap", *sorted(it.name for it in found if "._" not in it.name)]


def listing(module):
    """The facts about a module, each of which begins with its name and a colon."""
    return [f"{module}: {fact}" for fact in facts(importlib.import_module(module))]


def facts(module):
    for name in sorted(module.__all__):
        value = getattr(module, name)
        if inspect.isclass(value):
            yield from _class(name, value)
        elif inspect.isfunction(value):
            yield from _function(name, value)
        else:
            yield name


def _is_ours(kind):
    return kind.__module__.split(".")[0] == "rowmap"


def _class(name, kind):
    yield f"class {name}"
    for base in kind.__mro__[1:-1]:
        is_exported = any(
            getattr(it, own) is base for it in _public_modules() for own in it.__all__
        )
        if is_exported or not _is_ours(base) and base.__module__ not in ("abc", "typing"):
            yield f"{name} subclasses {base.__name__}"
    if hasattr(kind, "__abstractmethods__"):
        yield f"{name} needs of a subclass ({', '.join(sorted(kind.__abstractmethods__))})"
    if hasattr(kind, "_fields"):
        yield f"{name} unpacks to ({', '.join(kind._fields)})"
    if rowmap.mxnet.DataIter in kind.__mro__[1:]:
        yield from (f"{name}.__init__ takes {it} by name" for it in _iterator_keywords(kind))
    names = set()
    for base in filter(_is_ours, kind.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base), *_assigned(base)}
    for member in sorted(it for it in names if it[0] != "_" or SPECIAL.match(it)):
        value = inspect.getattr_static(kind, member, None)
        if isinstance(value, staticmethod):
            yield from _function(f"{name}.{member}", value.__func__)
        elif inspect.isfunction(method := getattr(value, "__func__", value)):
            yield from _function(f"{name}.{member}", method, skip=1)
        else:
            yield f"{name}.{member}"


def _public_modules():
    return [it for name, it in sys.modules.items() if re.fullmatch(r"rowmap(\.[a-z]\w*)*", name)]


@functools.cache
def _assigned(kind):
    """The attributes that a class's methods give to `self`."""
    methods = [it for it in vars(kind).values() if inspect.isfunction(it)]
    return {
        store.argval
        for method in methods
        for load, store in itertools.pairwise(dis.get_instructions(method))
        # Newer Pythons load two names with one instruction.
        if store.opname == "STORE_ATTR" and re.search(r"\bself('\))?$", str(load.argval))
    }


def _iterator_keywords(kind):
    """The keywords of one of MXNet's iterators, which it lists when it refuses another."""
    try:
        kind(no_such_keyword=0)
    except rowmap.OptionError as error:
        return re.findall(r"`(\w+)`", str(error).partition("expected")[2])
    return []


def _function(name, function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    if any(it.name[0] == "_" or "_native." in str(it.annotation) for it in parameters):
        return  # Only the package itself can call it.
    single = [it for it in parameters if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    yield f"{name} needs ({', '.join(it.name for it in single if it.default is it.empty)})"
    for place, it in enumerate(parameters):
        default = "" if it.default is it.empty else f", by default {it.default!r}"
        if it.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {it.name} at place {place}"
        if it.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
            yield f"{name} takes {it.name} by name{default}"
        if it.kind is Parameter.VAR_POSITIONAL:
            yield f"{name} takes any number from place {place}"
        if it.kind is Parameter.VAR_KEYWORD:
            keywords = _keywords(function, str(it.annotation))
            yield from (f"{name} takes {keyword} by name" for keyword in keywords)


def _keywords(function, annotation):
    """The names that `**options: Unpack[SomeTypedDict]` stands for."""
    if not (unpacked := re.fullmatch(r"Unpack\[(\w+)\]", annotation)):
        return ["any other"]
    # The module may import the type only for type checkers.
    ours = [vars(it) for name, it in list(sys.modules.items()) if name.startswith("rowmap.")]
    options = next(it[unpacked[1]] for it in [function.__globals__, *ours] if unpacked[1] in it)
    return sorted(options.__annotations__)


def lost(kept, now):
    """The kept facts that no longer hold. A keyword may come to show its default."""
    return sorted(set(kept) - {*now, *(fact.partition(", by default")[0] for fact in now)})
