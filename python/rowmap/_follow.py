"""Steps that tie a column to others: those that follow an image, and several views of one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ._dtypes import as_fill
from ._transform import Name, Transform, enum_name, specs


class Follow(Transform):
    """Moves a mask, a second image, boxes or keypoints as another column's steps moved its image.

    An image file is read as one number a pixel, whatever its palette or depth: height × width
    int32, or float32 with a smooth `interpolation`. After `Decode` it is a picture. An array keeps
    its type. Boxes and keypoints are in pixels from the image's top left corner.

    Args:
        column: The column or view that leads.
        boxes: "xyxy", "xywh" or "cxcywh". Boxes are clipped, and those that vanish are dropped.
        labels: Columns that have an item for each box, and lose those of the dropped boxes.
        min_size: A box also vanishes if a side ends up shorter than this.
        keypoints: Whether the last axis is x, y and perhaps a visibility. A point that has one
            becomes all zeros when it leaves the image.
        flip_pairs: Keypoints that swap places in a mirrored image, such as the two eyes.
        interpolation: As for `Resize`. By default each pixel takes the nearest, so no id changes.
        scale: This column's height and width as a multiple of the leader's.
        fill: The value of padding, such as the id that a loss ignores.
    """

    def __init__(
        self,
        column: str,
        *,
        boxes: Name | None = None,
        labels: str | Iterable[str] = (),
        min_size: float = 0,
        keypoints: bool = False,
        flip_pairs: Sequence[Sequence[int]] = (),
        interpolation: Name | None = None,
        scale: float = 1,
        fill: float = 0,
    ) -> None:
        super().__init__(
            {
                "column": column,
                "boxes": None if boxes is None else enum_name(boxes),
                "labels": [labels] if isinstance(labels, str) else list(labels),
                "min_size": float(min_size),
                "keypoints": bool(keypoints),
                "flip_pairs": np.asarray(flip_pairs).tolist(),
                "interpolation": None if interpolation is None else enum_name(interpolation),
                "scale": float(scale),
                "fill": as_fill(fill, "Follow's fill"),
            }
        )


class Views(Transform):
    """Replaces a column by one for each keyword, with that list of steps and draws of its own.

    It ends a column's list. The steps before it, like the decoding of an image file, are done once.
    """

    def __init__(self, /, **views: Transform | Sequence[Transform]) -> None:
        super().__init__(views)

    @property
    def _spec(self) -> Any:
        return {"Views": {"views": [[name, specs(it)] for name, it in self._arguments.items()]}}
