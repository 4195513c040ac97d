"""A Hugging Face dataset as a source. Its columns get the types that its rows' values have."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import UsageError
from ._pieces import Piece

#: What a file is taken to need, since its row may hold only its path.
_FILE_BYTES = 128 << 10
#: EXIF's tag for the orientation, and those of its values that swap width and height.
_ORIENTATION, _SIDEWAYS = 274, (5, 6, 7, 8)


def _is(value: Any, *classes: str) -> bool:
    """Whether a value is of one of the package's classes. If so, the program has imported it."""
    package = sys.modules.get("datasets")
    return isinstance(value, tuple(getattr(package, it) for it in classes if hasattr(package, it)))


def is_dataset(source: Any) -> bool:
    return _is(source, "Dataset", "IterableDataset") and hasattr(source, "with_format")


def refuse_splits(source: Any) -> None:
    """Fails for a `DatasetDict`, or any dict of datasets, which would pass for one of columns."""
    if isinstance(source, dict) and any(map(is_dataset, source.values())):
        splits = [str(split) for split in source]
        raise UsageError(
            f"the source holds the splits {splits}, and a cache holds one; ingest "
            f"source[{splits[0]!r}], and give that cache as like= to the ingest of each other"
        )


def _features(features: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each feature that is no dict, by its dotted name."""
    for name, feature in features.items():
        if isinstance(feature, dict):
            yield from _features(feature, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", feature


def metadata(dataset: Any) -> str:
    """The features, as the package writes them into a file. A transform may change any of them."""
    is_transformed = getattr(dataset, "format", {}).get("type") == "custom"
    features = dict(_features({} if is_transformed else dataset.features or {}))
    return json.dumps({"info": {"features": sys.modules["datasets"].Features(features).to_dict()}})


def gives_stored_values(dataset: Any) -> bool:
    """Whether its rows are those of its Arrow table, with no format or transform between."""
    is_plain = _is(dataset, "Dataset") and dataset.format["type"] is None
    # Before version 4, a sound was decoded to a dict with an array, which is a row like any other.
    is_old = int(sys.modules["datasets"].__version__.split(".")[0]) < 4
    return is_plain and not (is_old and "Audio(" in repr(dataset.features))


def _stored_row_bytes(dataset: Any) -> float:
    return float(dataset.data.nbytes) / max(len(dataset.data), 1)


def formatted_rows(dataset: Any, piece_bytes: int) -> Iterator[Any]:
    """The rows as iteration gives them. Where each would be a table, many share one."""
    if _is(dataset, "Dataset") and dataset.format["type"] == "arrow":
        dataset = dataset.iter(1 + int(piece_bytes / max(_stored_row_bytes(dataset), 1)))
    yield from dataset


def _arrays(dataset: Any, rows: int, dropped: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """Batches of its columns, each as one array of its own, with structs flattened."""
    pyarrow = sys.modules["pyarrow"]

    def leaves(name: str, array: Any) -> Iterator[tuple[str, Any]]:
        array = getattr(array, "storage", array)
        if pyarrow.types.is_struct(array.type) and name not in whole:
            for member, values in zip(array.type, array.flatten(), strict=True):
                yield from leaves(f"{name}.{member.name}", values)
        else:
            yield name, array

    whole = {*_decoded_features(dataset), *dropped}
    for table in dataset.with_format("arrow").iter(rows):
        batch: dict[str, Any] = {}
        for column in _column_names(dataset):
            for name, array in leaves(column, pyarrow.concat_arrays(table[column].chunks)):
                if batch.setdefault(name, array) is not array:
                    raise UsageError(f"two columns are named {name!r}")
        yield batch


def _column_names(dataset: Any) -> list[str]:
    """The columns that its rows have, in their order."""
    chosen, names = set(dataset.format["columns"]), dataset.column_names
    others = [it for it in names if it not in chosen and dataset.format["output_all_columns"]]
    return [it for it in names if it in chosen] + others


def _decoded_features(dataset: Any) -> dict[str, Any]:
    """The features whose values iteration decodes, such as images and sounds."""
    require_decoding = sys.modules["datasets.features.features"].require_decoding
    shown = {name: dataset.features[name] for name in _column_names(dataset)}
    return {name: feature for name, feature in _features(shown) if require_decoding(feature)}


def _embed(array: Any, feature: Any) -> Any:
    """The array with the bytes of any file that it has only the path of."""
    return sys.modules["datasets.table"].embed_array_storage(array, feature)


def _innermost(feature: Any) -> Any:
    return _innermost(feature.feature) if hasattr(feature, "feature") else feature


def _pixel_shapes(dataset: Any, name: str, feature: Any) -> Iterator[tuple[int, int, int]]:
    """The height, width and channels that each image of a column decodes to, by its header."""
    from PIL import Image

    mode = _innermost(feature).mode
    column = next(it for it in dataset.column_names if f"{name}.".startswith(f"{it}."))
    for batch in _arrays(dataset.select_columns(column), 16):
        files = _embed(batch[name], feature)
        while hasattr(files.type, "value_type"):
            files = files.flatten()
        for content in files.drop_null().field("bytes").to_pylist():
            image = Image.open(io.BytesIO(content))
            width, height = image.size
            if width != height and image.getexif().get(_ORIENTATION) in _SIDEWAYS:
                width, height = height, width
            yield height, width, Image.getmodebands(mode or image.mode)


def _array_bytes(dataset: Any, name: str, feature: Any) -> int | None:
    """The size of a column's largest image, if they all fit one column of arrays."""
    # The rows of a ragged column may differ in height, but not the images in one list.
    varying = 1 if _is(feature, "Image") else 0
    fixed, largest = set(), 0
    try:
        for shape in _pixel_shapes(dataset, name, feature):
            fixed.add(shape[varying:])
            largest = max(largest, int(np.prod(shape)))
            if len(fixed) > 1:
                return None
    except OSError:
        return None
    return largest


def pieces(
    dataset: Any, options: Mapping[str, Any], earlier_kinds: Mapping[str, str], piece_bytes: int
) -> Iterator[list[tuple[str, Piece]]]:
    """The rows of a dataset that `gives_stored_values`, about `piece_bytes` at a time."""
    datasets, pyarrow = sys.modules["datasets"], sys.modules["pyarrow"]
    dropped = options.get("drop", ())
    wants_files = options.get("decode") or "resize" in options or "exif" in options
    decoded: dict[str, Any] = {}
    files: dict[str, Any] = {}
    row_bytes = _stored_row_bytes(dataset)
    for name, feature in _decoded_features(dataset).items():
        size = None
        if any(f"{name}.".startswith(f"{it}.") for it in dropped):
            continue
        if _is(_innermost(feature), "Image") and not wants_files:
            # An earlier cache has a column of paths beside each of files.
            is_file = f"{name}.path" in earlier_kinds or earlier_kinds.get(name) == "nested"
            size = None if is_file else _array_bytes(dataset, name, feature)
        elif "Json(" in repr(feature):
            size = 0
        (files if size is None else decoded)[name] = feature
        row_bytes += _FILE_BYTES if size is None else size

    def piece(name: str, array: Any) -> Piece:
        if name in dropped:
            return Piece("null", rest=len(array))
        if name in decoded:
            features = datasets.Features({name: decoded[name]})
            return Piece("values", rest=features.decode_column(array.to_pylist(), name))
        array = _embed(array, files[name]) if name in files else array
        return Piece("arrow values", rest=pyarrow.chunked_array([array]))

    for batch in _arrays(dataset, 1 + int(piece_bytes / max(row_bytes, 1)), dropped):
        yield [(name, piece(name, array)) for name, array in batch.items()]
