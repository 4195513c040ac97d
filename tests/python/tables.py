"""What rowmap should make of an Arrow table, worked out with pyarrow alone."""

import math

import pyarrow as pa

import rowmap


def plain(value):
    """A value as lists and scalars that compare equal, NaN included."""
    if isinstance(value, rowmap.Sparse):
        value = value.toarray()
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [plain(item) for item in value]
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def columns_of(dataset):
    """Every column as a list, with None for a null."""
    batch = dataset[:]
    found = {name: [plain(row) for row in values] for name, values in batch.items()}
    for name, nulls in batch.nulls.items():
        found[name] = [None if null else row for row, null in zip(found[name], nulls, strict=True)]
    return found


def _expected(value, kind):
    if value is None:
        return "NaN" if pa.types.is_floating(kind) else None
    if hasattr(kind, "value_field"):
        return [_expected(item, kind.value_type) for item in value]
    return plain(value)


def expected_columns(table):
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    expected = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        values = column.to_pylist()
        if pa.types.is_decimal(column.type) and column.type.scale:
            expected[name] = ["NaN" if it is None else float(it) for it in values]
        else:
            expected[name] = [_expected(value, column.type) for value in values]
    return expected
