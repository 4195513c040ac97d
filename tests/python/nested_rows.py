"""Nested rows for tests: chats as JSON has them, and a table with every Arrow type inside lists."""

import json
import random
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal

import pyarrow as pa


def chats(count, seed=0):
    """Turns with a key that most lack, a null, and tool calls whose arguments have any keys."""
    draw = random.Random(seed)

    def turn():
        if draw.random() < 0.2:
            keys = draw.sample(range(500), draw.randrange(3))
            arguments = {f"k{key}": draw.choice([1, 1.0, "é", None, [2**70]]) for key in keys}
            calls = [{"name": "f", "arguments": arguments}]
            return {"role": "assistant", "content": None, "tool_calls": calls}
        said = {"role": draw.choice(["user", "assistant"]), "content": "ab✓" * draw.randrange(30)}
        return said | ({"loss": False} if draw.random() < 0.3 else {})

    def messages():
        return None if draw.random() < 0.05 else [turn() for _ in range(draw.randrange(5))]

    return [{"id": row, "messages": messages()} for row in range(count)]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def exactly(rows):
    """Text that differs if a key is absent or moved, or an integer became a float."""
    return [repr(row) for row in rows]


_MOMENT = datetime(2024, 2, 29, 23, 59, 58, 123000)
_LEAVES = {
    pa.bool_(): [True, False],
    pa.int8(): [-128, 127],
    pa.uint16(): [0, 65535],
    pa.int64(): [-(2**63), 7],
    pa.uint64(): [2**64 - 1, 1],
    pa.float32(): [0.1, float("inf")],
    pa.float64(): [-0.0, 1e300],
    pa.string(): ["", "é\0"],
    pa.large_string(): ["a", "b" * 40],
    pa.binary(): [b"", b"\xff"],
    pa.binary(2): [b"ab", b"\0\0"],
    pa.decimal128(20, 3): [Decimal("-0.005"), Decimal("12345678901234567.890")],
    pa.decimal128(5, 0): [Decimal(7)],
    pa.date32(): [date(1969, 12, 31), date(2024, 2, 29)],
    pa.time32("ms"): [time(1, 2, 3, 4000)],
    pa.time64("us"): [time(23, 59, 59, 999999)],
    pa.timestamp("us"): [_MOMENT, datetime(1, 1, 1)],
    pa.timestamp("ms", "+05:30"): [_MOMENT.replace(tzinfo=timezone.utc)],
    pa.duration("us"): [timedelta(days=-1, microseconds=5)],
    pa.null(): [None],
}


def _value(kind, draw):
    if draw.random() < 0.15:
        return None
    if pa.types.is_struct(kind):
        return {it.name: _value(it.type, draw) for it in kind}
    if pa.types.is_map(kind):
        return [(f"k{at}", _value(kind.item_type, draw)) for at in range(draw.randrange(3))]
    if hasattr(kind, "value_field"):
        return [_value(kind.value_type, draw) for _ in range(draw.randrange(4))]
    return draw.choice(_LEAVES[kind])


def every_type(rows, seed=0):
    """A table whose columns are all nested, with nulls and empty lists at every depth."""
    draw, words = random.Random(seed), pa.list_(pa.string())
    point = pa.struct({"x": pa.float64(), "tags": words})
    schema = pa.schema(
        {
            "words": words,
            "leaves": pa.list_(pa.struct({f"m{at}": it for at, it in enumerate(_LEAVES)})),
            "polygons": pa.list_(pa.large_list(pa.int64())),
            "counts": pa.map_(pa.string(), pa.int64()),
            "deep": pa.list_(pa.struct({"at": pa.map_(pa.string(), pa.list_(point)), "p": point})),
        }
    )
    return pa.table(
        {it.name: [_value(it.type, draw) for _ in range(rows)] for it in schema}, schema
    )
