"""Making a cache."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from . import _native
from ._dataset import Dataset, is_whole
from ._errors import warn
from ._options import IngestOptions, Path, native_options, native_source, refuse_unknown
from ._storage import ingest_scope

if TYPE_CHECKING:
    from typing_extensions import Unpack


def source_paths(source: Any) -> list[Any] | None:
    """The paths and open caches that a source stands for, or `None` if it holds rows itself."""
    listed = list(source) if isinstance(source, list | tuple) else [source]
    is_view = isinstance(source, Dataset) and not is_whole(source)
    all_paths = all(isinstance(path, str | os.PathLike) for path in listed)
    return [native_source(it) for it in listed] if all_paths and not is_view else None


def _names_files(source: Any) -> bool:
    """Whether a source is paths and not rows. This runs none of the source's own code."""
    kinds = map(type, source if type(source) in (list, tuple) and source else [source])
    return type(source) is not Dataset and all(issubclass(it, str | os.PathLike) for it in kinds)


def ingest(source: Any, cache: Path, **options: Unpack[IngestOptions]) -> Dataset:
    """Turns a source into a cache, and opens it. Returns at once when the cache is fresh.

    The options are the flags of `rowmap ingest`, and one that does not apply to the format is an
    error. A table's field is given by its name or its index, and -1 is the last.

    Args:
        source: A file, folder, pattern or cache, or a list of them; a dict of arrays; an iterable
            of dicts, one a row; a Hugging Face dataset; or anything with the Arrow stream
            interface. An open dataset gives the rows of its own version, as it does for `labels`
            and `like`.
        cache: The cache's folder or URL.
        format: `"idx"`, `"npy"`, `"npz"`, `"csv"`, `"libsvm"`, `"arff"`, `"text"`, `"parquet"`,
            `"arrow"`, `"jsonl"`, `"cifar10"`, `"cifar100"`, `"tokens"`, `"megatron"`, `"images"`,
            `"lst"`, `"recordio"`, `"webdataset"`, `"tfrecord"` or `"cache"`. By default it is
            recognised.
        labels: A second source that holds the labels: joined to images by their names, or row for
            row; or COCO's annotations.
        classes: A file of the classes' names, one a line, in the order of their ids.
        shape, label_shape: The shape of a row, such as `(3, 32, 32)`, and that of a label.
        dtype: The element type, as rowmap, NumPy or torch names it.
        layout: The axes of an image: `"chw"` or `"hwc"`.
        transpose: Swap each row's height and width, as EMNIST needs.
        like: Reuse this cache's classes, types, width and index base, as a test split needs.
        on_error: `"skip"` leaves out bad rows, and counts them. By default one is an error.
        label: The field that holds the label; of `labels`, if that is given.
        on: The field of `labels` that names each image. By default it is one that plainly does.
        files: Store the files that this field names in its place.
        keep: Fields to keep as columns of their own, even if of mixed types.
        drop: Fields to leave out.
        categorical: Fields to turn into class ids.
        pack_categorical: The name of one int32 tensor to pack those fields into. Id 0 is for what
            is missing, rare or unseen.
        min_count: Give the id 0 to a categorical value that occurs fewer times than this.
        hash: Hash categorical values to the ids from 1 to this, and keep no vocabulary.
        pack: Pack a typed table's numeric scalars into one tensor.
        header: Whether a text file's first row names the fields.
        delimiter: One or more characters, `"tab"`, or `"space"` for any run of blanks.
        quote: `"double"` by default. With `"none"`, quotes are text.
        row: What a row of `format="text"` is: `"line"`, the default, `"paragraph"` or `"file"`.
        decimal: The decimal mark: `"."` or `","`.
        skip_rows: How many lines stand above the header or the first row.
        na: How a missing value is spelt: one text, or several.
        encoding: The text's encoding, such as `"latin1"`.
        index_base, width: For LibSVM, the number of the first feature, and how many there are.
        sort_indices: Sort a LibSVM row's indices that are out of order.
        decode: Store pixels instead of encoded images; with `shape`, as one tensor.
        resize: Shrink each image's shorter side to this. Without `decode` it is encoded again.
        exif: Whether to turn images upright by their EXIF tag. On by default.
        masks: A folder with a mask for each image, under the image's name.
        root: Where the paths of `files` or of a `.lst` file start; by default the table's folder.
        store: `"arrow"`, which is aligned and the default, or `"parquet"`, which is compressed.
        shard_size: About the most that a shard holds, in bytes or as text such as `"64MiB"`. The
            default is 16 to 256 MiB, by the sources' size.
        append: Add the rows to those that the cache has.
        key: For rows from a program, any text that stands for them. While the cache has that key
            and these options, it is fresh, and `source` is not touched.
        threads: One a core by default.
        storage_options: They apply to every URL of the call, as they do for `open`.
    """
    refuse_unknown(options, IngestOptions)
    is_keyed = options.get("key") is not None and not _names_files(source)
    files, rest = None if is_keyed else source_paths(source), dict(options)
    with ingest_scope(rest, cache, *(files or ())):
        if files is not None:
            native, warnings = _native.Ingest(files, cache, native_options(rest)).commit()
        else:
            from . import _program

            native, warnings = _program.ingest(source, cache, native_options(rest))
    warn(warnings)
    return Dataset(native)
