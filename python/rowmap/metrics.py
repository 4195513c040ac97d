"""Streaming metrics over arrays, torch tensors and columns.

Each has `update`, `compute`, `merge` and `reset`, pickles, and gives NaN until it has seen
something valid. NaN predictions get a `RowmapWarning` when the value is read.
They share these options:

- `ignore_index` leaves out labels equal to it.
- `ignore_below` leaves out labels that are not at least it, NaN among them.
- `axis` is the axis of the classes.
- `threshold` takes each prediction alone, as class 1 if it is at least this and as 0 if not.
- `logits` says that the predictions are logits and not probabilities.
- `base` and `epsilon` make a loss `-log(p + epsilon, base)`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

import numpy as np

from ._dtypes import Array
from ._errors import OptionError
from ._metric import BuiltIn, Collection, Metric

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "AUC",
    "R2",
    "Accuracy",
    "AveragePrecision",
    "BinaryCrossEntropy",
    "Collection",
    "ConfusionMatrix",
    "CrossEntropy",
    "IoU",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Metric",
    "Norm",
    "Perplexity",
]

_Mean = Literal["macro", "micro", "weighted", "binary"]
_Average = _Mean | None


class _Ignore(TypedDict, total=False):
    ignore_index: int | None
    ignore_below: float | None


class Accuracy(BuiltIn):
    """The fraction of predictions that choose their label, or have it among their `top_k`.

    Class scores choose their first NaN, or else their first maximum. Their labels are class ids,
    or one-hot or soft targets. Predictions may also be class ids. `ignore_index` is -100.
    """

    def __init__(
        self,
        *,
        top_k: int = 1,
        axis: int = -1,
        threshold: float | None = None,
        **ignore: Unpack[_Ignore],
    ) -> None:
        super().__init__("Accuracy", top_k=top_k, axis=axis, threshold=threshold, **ignore)


class ConfusionMatrix(BuiltIn):
    """How often each label met each predicted class. It takes what `Accuracy` takes.

    `num_classes` is by default that of the scores, or the largest id seen plus one. A collection
    lists its macro precision, recall and F1. With `average=None`, those are given for each class.
    """

    name = "confusion_matrix"

    def __init__(
        self,
        num_classes: int | None = None,
        *,
        axis: int = -1,
        threshold: float | None = None,
        **ignore: Unpack[_Ignore],
    ) -> None:
        super().__init__(
            "ConfusionMatrix", num_classes=num_classes, axis=axis, threshold=threshold, **ignore
        )

    def compute(self) -> Array:  # type: ignore[override]
        """The counts, with a row for each label and a column for each predicted class."""
        return self._prepared().matrix().view(np.int64)

    def values(self) -> dict[str, float]:
        """The macro precision, recall and F1, by name."""
        return dict(self._prepared().values())

    @overload
    def precision(self, average: _Mean = "macro") -> float: ...
    @overload
    def precision(self, average: None) -> Array: ...
    def precision(self, average: _Average = "macro") -> Any:
        """The share of a class's predictions that were right."""
        return self._score("precision", average)

    @overload
    def recall(self, average: _Mean = "macro") -> float: ...
    @overload
    def recall(self, average: None) -> Array: ...
    def recall(self, average: _Average = "macro") -> Any:
        """The share of a class's labels that were predicted."""
        return self._score("recall", average)

    @overload
    def f1(self, average: _Mean = "macro") -> float: ...
    @overload
    def f1(self, average: None) -> Array: ...
    def f1(self, average: _Average = "macro") -> Any:
        """The harmonic mean of a class's precision and recall."""
        return self._score("f1", average)

    def _score(self, name: str, average: _Average) -> Any:
        if average is not None:
            return self._prepared().scores(average)[name]
        classes, occurring = self._prepared().class_scores()
        values = np.zeros(classes)
        for number, scores in occurring:
            values[number] = scores[name]
        return values


def _one_mean(average: _Mean | None) -> _Mean:
    if average is None:
        raise OptionError("average: it cannot be None; per_class() gives each class's value")
    return average


class IoU(BuiltIn):
    """Intersection over union (the Jaccard index) over all positions seen, averaged over classes.

    It takes what `ConfusionMatrix` takes. A class is left out if its id is ignored, or if it is
    neither a label nor a prediction. To predict an ignored class is still a miss.
    """

    def __init__(
        self,
        num_classes: int | None = None,
        *,
        axis: int = -1,
        threshold: float | None = None,
        average: _Mean = "macro",
        **ignore: Unpack[_Ignore],
    ) -> None:
        super().__init__(
            "Iou",
            num_classes=num_classes,
            axis=axis,
            threshold=threshold,
            average=_one_mean(average),
            **ignore,
        )

    def per_class(self) -> Array:
        """Each class's value; NaN for one that is left out."""
        return self._prepared().each()


class _Ranking(BuiltIn):
    _kind: str

    def __init__(
        self,
        *,
        logits: bool = False,
        axis: int | None = None,
        average: _Mean = "macro",
        **ignore: Unpack[_Ignore],
    ) -> None:
        super().__init__(self._kind, logits=logits, axis=axis, average=_one_mean(average), **ignore)

    def per_class(self) -> Array:
        """Each class's value; NaN for one with a NaN score, or no positive or no negative label."""
        return self._prepared().each()


class AUC(_Ranking):
    """The area under the ROC curve: the chance that a positive outscores a negative.

    It is exact, with a tie as half, and so keeps every score. Labels of the predictions' shape are
    0 or 1, and the scores may then be any numbers. With class ids, the scores are probabilities or
    `logits`, and each class is ranked against the rest; of two classes, only class 1 is.
    `average="micro"` ranks all classes' scores together. `ignore_index` is -100.
    """

    _kind = "Auc"


class AveragePrecision(_Ranking):
    """The mean over the positives of the precision among all scores that are at least as high.

    It is exact, and takes what `AUC` takes.
    """

    _kind = "AveragePrecision"


class CrossEntropy(BuiltIn):
    """The mean of `-log(p[label])`, or of `-sum(target * log(p))` for soft targets.

    Labels are soft targets when they have the predictions' shape, and one of all zeros is left out.
    `ignore_index` is -100.
    """

    def __init__(
        self,
        *,
        logits: bool = False,
        axis: int = -1,
        base: float = math.e,
        epsilon: float = 0.0,
        **ignore: Unpack[_Ignore],
    ) -> None:
        super().__init__(
            "CrossEntropy", logits=logits, axis=axis, base=base, epsilon=epsilon, **ignore
        )


class Perplexity(BuiltIn):
    """The exponential of the `CrossEntropy` over all positions seen."""

    def __init__(
        self,
        *,
        logits: bool = False,
        axis: int = -1,
        epsilon: float = 0.0,
        **ignore: Unpack[_Ignore],
    ) -> None:
        super().__init__("Perplexity", logits=logits, axis=axis, epsilon=epsilon, **ignore)


class BinaryCrossEntropy(BuiltIn):
    """The mean over elements of `-y * log(p) - (1 - y) * log(1 - p)`. `ignore_index` is -100."""

    def __init__(
        self,
        *,
        logits: bool = False,
        base: float = math.e,
        epsilon: float = 0.0,
        **ignore: Unpack[_Ignore],
    ) -> None:
        super().__init__("BinaryCrossEntropy", logits=logits, base=base, epsilon=epsilon, **ignore)


class MeanSquaredError(BuiltIn):
    """The mean over elements of `(prediction - label) ** 2`. By default no label is left out."""

    def __init__(self, **ignore: Unpack[_Ignore]) -> None:
        super().__init__("MeanSquaredError", **ignore)


class MeanAbsoluteError(BuiltIn):
    """The mean over elements of `abs(prediction - label)`. By default no label is left out."""

    def __init__(self, **ignore: Unpack[_Ignore]) -> None:
        super().__init__("MeanAbsoluteError", **ignore)


class R2(BuiltIn):
    """The coefficient of determination, averaged over the outputs. By default no label is left out.

    Rows of several numbers are several outputs. With three axes or more, `axis` says which is
    theirs. An output whose labels are all equal scores 1 if it is predicted exactly, and else 0.
    """

    def __init__(self, *, axis: int | None = None, **ignore: Unpack[_Ignore]) -> None:
        super().__init__("R2", axis=axis, **ignore)

    def per_output(self) -> Array:
        """Each output's value; NaN for one with fewer than two labels."""
        return self._prepared().each()


class Norm(BuiltIn):
    """The mean over rows of each row's L1 or L2 norm; with `axis`, of each vector's along it.

    It needs no labels. If they are given, an ignored one leaves out the elements that it labels.
    """

    def __init__(self, ord: int = 2, *, axis: int | None = None, **ignore: Unpack[_Ignore]) -> None:
        super().__init__("Norm", ord=ord, axis=axis, **ignore)
