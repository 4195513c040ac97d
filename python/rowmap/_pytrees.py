"""Batches, `Ragged` and `Sparse` as the pytrees of JAX and torch.

A batch's children are its columns, and then `indices`, `filler`, `nulls` and a mixture's `source`.
As static data those would compile a step again for each batch. The mask `filler` stands for `pad`,
so that every leaf of a dense batch has the rows as its first axis, and can be sharded or sliced
along it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ._batch import Batch, attributes
from ._dtypes import as_ml_dtype
from ._errors import UsageError
from ._values import Ragged, Sparse

Flatten = Callable[[Any], tuple[list[Any], Any]]


class Node(NamedTuple):
    """A value taken apart."""

    items: dict[Any, Any]
    fields: dict[str, Any]
    #: What is the same from batch to batch, besides the names.
    static: tuple[int, ...] = ()

    @property
    def children(self) -> list[Any]:
        return [*self.items.values(), *self.fields.values()]

    @property
    def structure(self) -> tuple[Any, ...]:
        return tuple(self.items), tuple(self.fields), self.static

    def keyed(self, item: Callable[[Any], Any], field: Callable[[str], Any]) -> list[Any]:
        """Each child with its key, in a framework's types for an item's and a field's."""
        keys = [*map(item, self.items), *map(field, self.fields)]
        return list(zip(keys, self.children, strict=True))


def _take_apart(value: Any) -> Node:
    if isinstance(value, Sparse):
        parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
        return Node({}, parts, tuple(value.shape))
    if not isinstance(value, Batch):
        return Node({}, {"values": value.values, "offsets": value.offsets})
    known = attributes(value)
    fields: dict[str, Any] = {}
    if "indices" in known:
        fields["indices"] = value.indices
    if "_filler" in known or {"pad", "indices"} <= known.keys():
        fields["filler"] = value.filler
    if "nulls" in known:
        fields["nulls"] = value.nulls
    if "source" in known:
        fields["source"] = value.source
    return Node(dict(value), fields)


def _put_together(kind: type, structure: tuple[Any, ...], children: Iterable[Any]) -> Any:
    """The children may be any objects, such as shapes or shardings, so it looks into none."""
    names, field_names, static = structure
    children = list(children)
    fields = dict(zip(field_names, children[len(names) :], strict=True))
    if kind is Sparse:
        return Sparse(**fields, shape=static)
    if not issubclass(kind, Batch):
        return kind(**fields)
    batch = kind()
    batch.update(zip(names, children, strict=False))
    for name, value in fields.items():
        setattr(batch, "_filler" if name == "filler" else name, value)
    return batch


def _holds_strings(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_strings, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | bytes)


def _take_apart_for_jax(value: Any) -> Node:
    node = _take_apart(value)
    for name, values in node.items.items():
        if isinstance(values, list) and _holds_strings(values):
            raise UsageError(
                f"column {name!r} holds text or bytes, which JAX has no arrays of. Take it out "
                f"first with batch.pop({name!r}), leave it out with ds.select(...), or, if it "
                "holds images, give it the transform Decode()"
            )
    for part in node.items, node.fields:
        part.update({key: as_ml_dtype(it) for key, it in part.items() if type(it) is np.ndarray})
    return node


def _flatteners(
    take_apart: Callable[[Any], Node], item: Callable[[Any], Any], field: Callable[[str], Any]
) -> tuple[Flatten, Flatten]:
    """A framework's two ways to flatten: without keys, and with its types of key."""

    def flatten(value: Any) -> tuple[list[Any], Any]:
        node = take_apart(value)
        return node.children, node.structure

    def flatten_with_keys(value: Any) -> tuple[list[Any], Any]:
        node = take_apart(value)
        return node.keyed(item, field), node.structure

    return flatten, flatten_with_keys


def register_with_jax(kinds: Iterable[type] = (Batch, Ragged, Sparse)) -> None:
    from jax import tree_util

    flatten, flatten_with_keys = _flatteners(
        _take_apart_for_jax, tree_util.DictKey, tree_util.GetAttrKey
    )
    for kind in kinds:
        unflatten = partial(_put_together, kind)
        tree_util.register_pytree_with_keys(kind, flatten_with_keys, unflatten, flatten)


def register_with_torch(kinds: Iterable[type] = (Batch, Ragged, Sparse)) -> None:
    """Torch passes the registration on to its optree-backed pytrees."""
    import json

    from torch.utils import _pytree

    flatten, flatten_with_keys = _flatteners(_take_apart, _pytree.MappingKey, _pytree.GetAttrKey)

    def unflatten(kind: type) -> Callable[[Any, Any], Any]:
        return lambda children, structure: _put_together(kind, structure, children)

    for kind in kinds:
        _pytree.register_pytree_node(
            kind,
            flatten,
            unflatten(kind),
            flatten_with_keys_fn=flatten_with_keys,
            serialized_type_name=f"{kind.__module__}.{kind.__name__}",
            to_dumpable_context=json.dumps,
            from_dumpable_context=lambda text: tuple(map(tuple, json.loads(text))),
        )
