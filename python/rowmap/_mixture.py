"""Mixtures: an endless stream of batches from several datasets, in shares that may change."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from . import _native
from ._batch import Batch
from ._dataset import Dataset
from ._describe import describe_options
from ._dtypes import Array
from ._errors import MismatchError, OptionError, UsageError, warn
from ._loader import Item, Loader
from ._options import MixtureOptions, PlainMixtureOptions, loader_keywords, take_apply

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Result = TypeVar("_Result")

_SHOWN_SOURCES = 8


class Drawn(NamedTuple):
    """How much one source of a mixture has given, to all ranks together.

    Attributes:
        rows: The number of rows.
        epochs: That number, over the source's length.
    """

    rows: int
    epochs: float


class Mixture:
    """Named datasets, from which a loader draws without end, in shares that may change.

    Each source is shuffled by itself, and used up before any of its rows comes again.

    Args:
        sources: Datasets or views with the same columns and classes. Integers of different types
            widen to one that holds them all. `batch.source` numbers the sources in this order.
        weights: A number for each name, which may be 0. A source's share of the rows is its weight
            over their sum.

    Attributes:
        sources, weights: What was given, read-only.
    """

    def __init__(self, sources: Mapping[str, Dataset], weights: Mapping[str, float]) -> None:
        if not isinstance(sources, Mapping) or not all(
            isinstance(name, str) and isinstance(it, Dataset) for name, it in sources.items()
        ):
            raise OptionError('sources: give each dataset a name, as in {"web": web, "code": code}')
        pairs = _weight_pairs(weights)
        self._native = _native.Mixture([(name, it._native) for name, it in sources.items()], pairs)
        self.sources: Mapping[str, Dataset] = MappingProxyType(dict(sources))
        self.weights: Mapping[str, float] = MappingProxyType(dict(pairs))

    @overload
    def loader(
        self,
        batch_size: int = 1,
        *,
        apply: Callable[[Batch], _Result],
        **options: Unpack[PlainMixtureOptions],
    ) -> MixtureLoader[_Result]: ...
    @overload
    def loader(self, batch_size: int = 1, **options: Unpack[MixtureOptions]) -> MixtureLoader: ...
    def loader(self, batch_size: int = 1, **options: Unpack[MixtureOptions]) -> MixtureLoader[Any]:
        """A loader without end.

        Args:
            batch_size: Rows in a batch, on each rank.
            options: `seed`, `rank`, `world_size`, `transforms`, `apply`, `workers`, `on_error`,
                `threads` and `prefetch`, as for `Dataset.loader`. `shuffle`, which is `True` by
                default, `block_rows` and `window` give each source's own order. `weights` takes
                the place of the mixture's.
        """
        return MixtureLoader(self, batch_size, **options)

    def __getitems__(self, rows: Sequence[int]) -> Any:
        """For a `DataLoader` that was rebuilt from a loader's own `batch_sampler`."""
        if (make_batch := getattr(rows, "_make_batch", None)) is None:
            raise UsageError("a mixture has no row numbers; give it to rowmap.torch.Loader")
        return make_batch(rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, (dict(self.sources), dict(self.weights))

    def __repr__(self) -> str:
        return repr(self._native)


class MixtureLoader(Loader[Item, Mixture]):
    """Draws batches from a mixture without end. `Mixture.loader` makes one.

    Every pass goes on after the last batch that was delivered. The stream has no epochs of its
    own, so `epoch` stays 0 and `set_epoch` does nothing.

    Attributes:
        dataset: The mixture that it draws from.
    """

    _native: _native.MixtureLoader  # type: ignore[assignment]

    def __init__(self, mixture: Mixture, batch_size: int = 1, **options: Any) -> None:
        self.dataset, self._sampler = mixture, None
        self._options = {"batch_size": batch_size, **options}
        given = {name: value for name, value in self._options.items() if value is not None}
        if "epochs" in given or "last" in given:
            raise OptionError(
                "a mixture streams without end, so leave out epochs and last; stop after a number "
                "of steps, or use rowmap.mix for a dataset of fixed length"
            )
        if "group_by_length" in given or "max_tokens" in given:
            raise OptionError(
                "a mixture cannot group by length; give group_by_length and max_tokens to the "
                "loader of a rowmap.mix, whose weights are fixed, or mix packed datasets"
            )
        keywords = loader_keywords(given, MixtureOptions)
        self._apply, self._workers = take_apply(keywords)
        weights = keywords.pop("weights", None)
        self._native = _native.MixtureLoader(mixture._native, keywords)
        if weights is not None:
            self._native.set_weights(_weight_pairs(weights))
        self._remake = partial(_native_loader, mixture, keywords)
        self._prefetch = keywords.get("prefetch")
        warn(self._native.warnings())

    @property
    def weights(self) -> Mapping[str, float]:
        """The weights that the next batch is drawn by, read-only."""
        return MappingProxyType(self._by_name(self._native.weights()))

    def set_weights(self, weights: Mapping[str, float]) -> None:
        """Changes the weights from the next undelivered batch on.

        Each source needs one, and all ranks must make the call after the same step.
        """
        self._native.set_weights(_weight_pairs(weights))

    @property
    def drawn(self) -> dict[str, Drawn]:
        """The rows and epochs that each source has given so far, to all ranks together."""
        return self._by_name([Drawn(*it) for it in self._native.drawn()])

    def _by_name(self, values: list[Any]) -> dict[str, Any]:
        return dict(zip(self.dataset.sources, values, strict=True))

    def rows_at(self, step: int, epoch: int | None = None) -> Array:
        """The `indices` of this rank's batch at a step. This reads nothing.

        Steps count from the stream's start, at this loader's batch size and ranks. A past step has
        the weights that it was drawn by, and a coming one the present weights. A step before the
        last `load_state_dict`, or before the last 1,000 changes of weights, is an error.
        """
        if epoch:
            raise UsageError("a mixture has no epochs; count steps from the stream's start")
        return self._native.rows_at(_step_number(step))

    def sources_at(self, step: int) -> Array:
        """The `source` of the batch whose `indices` `rows_at` gives."""
        return self._native.sources_at(_step_number(step))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes at a saved place, with any batch size and number of ranks.

        The weights stay this loader's. A source that the state lacks starts at its beginning, and
        one that this mixture lacks stays in later states as it was.
        """
        if "sources" not in state:
            raise MismatchError("the saved state is not that of a mixture's loader")
        super().load_state_dict(state)

    def __len__(self) -> int:
        raise OptionError("a mixture streams without end, so its loader has no len()")

    def _length(self) -> None:
        return None

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> tuple[Any, dict[str, Any], dict[str, Any]]:
        return self.dataset, self._options | {"weights": dict(self.weights)}, self.state_dict()

    def __setstate__(self, saved: tuple[Any, dict[str, Any], dict[str, Any]]) -> None:
        mixture, options, state = saved
        MixtureLoader.__init__(self, mixture, **options)
        self.load_state_dict(state)

    def __repr__(self) -> str:
        return f"MixtureLoader({', '.join(self._phrases(self._options))})"

    def _phrases(self, options: Mapping[str, Any]) -> list[str]:
        weights, drawn = self.weights, self.drawn
        total = sum(weights.values())
        sources = [
            f"{weights[name] / total:.1%} {name!r} at epoch {drawn[name].epochs:.2f}"
            for name in list(weights)[:_SHOWN_SOURCES]
        ]
        if len(weights) > _SHOWN_SOURCES:
            sources.append(f"{len(weights) - _SHOWN_SOURCES} more")
        return [
            f"batches of {self.batch_size} without end",
            *sources,
            *describe_options({"shuffle": True, **options, "weights": None}),
            f"position {self._native.state()['position']}",
        ]


def _native_loader(mixture: Mixture, keywords: dict[str, Any]) -> _native.MixtureLoader:
    """A loader's native part, for a worker that is told each batch's rows and weights."""
    return _native.MixtureLoader(mixture._native, keywords)


def _weight_pairs(weights: Mapping[str, float]) -> list[tuple[str, float]]:
    """A weight may be any one number, such as a tensor that a model has learnt."""
    if not isinstance(weights, Mapping) or not all(
        isinstance(name, str) and (isinstance(it, Real) or getattr(it, "shape", None) == ())
        for name, it in weights.items()
    ):
        raise OptionError('weights: give each name a number, as in {"web": 0.7, "code": 0.3}')
    return [(name, float(it)) for name, it in weights.items()]


def _step_number(step: int) -> int:
    if not 0 <= step < 1 << 64:
        raise UsageError(f"step {step} is out of range: steps count from 0")
    return step
