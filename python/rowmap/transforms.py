"""Transforms, which a loader compiles once and runs inside its gather.

Arithmetic gives float64 for a float64 column and float32 for any other.

Transforms of images have torchvision's arguments where it has the same thing. A size is one number
or `(height, width)`. Those that move or recolour pixels come before any arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ._batch_steps import CutMix, MixUp
from ._dtypes import as_fill, dtype_name
from ._errors import OptionError
from ._follow import Follow, Views
from ._lambda import Lambda
from ._recipes import (
    AutoAugment,
    Compose,
    GaussianBlur,
    Grayscale,
    Letterbox,
    RandAugment,
    RandomAdjustSharpness,
    RandomApply,
    RandomAutocontrast,
    RandomChoice,
    RandomEqualize,
    RandomErasing,
    RandomGrayscale,
    RandomInvert,
    RandomPosterize,
    RandomRotation,
    RandomSolarize,
    ScaleJitter,
    TrivialAugmentWide,
)
from ._transform import Floats, ImageTransform, Ints, Name, NoArguments, Transform, flat_list

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = [
    "AutoAugment",
    "Cast",
    "CenterCrop",
    "ChannelsFirst",
    "ChannelsLast",
    "Clamp",
    "ColorJitter",
    "Compose",
    "CutMix",
    "Decode",
    "FillNaN",
    "FitCrop",
    "Flatten",
    "Follow",
    "GaussianBlur",
    "Grayscale",
    "HlsJitter",
    "Lambda",
    "Letterbox",
    "Log1p",
    "MixUp",
    "NegOneToOne",
    "Normalize",
    "OneHot",
    "Pad",
    "PadSequence",
    "PcaNoise",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomApply",
    "RandomAreaCrop",
    "RandomAutocontrast",
    "RandomChoice",
    "RandomCrop",
    "RandomEqualize",
    "RandomErasing",
    "RandomGain",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomSquareCrop",
    "RandomVerticalFlip",
    "RandomWarp",
    "Resize",
    "ScaleJitter",
    "ToDense",
    "Transform",
    "TrivialAugmentWide",
    "Views",
    "ZeroToOne",
]


def _numbers(values: ArrayLike) -> list[float]:
    return list(map(float, np.ravel(values)))


class ZeroToOne(NoArguments):
    """`x / 255`."""


class NegOneToOne(NoArguments):
    """`x / 127.5 - 1`, which takes 0 to -1 and 255 to 1."""


class Normalize(Transform):
    """`(x - mean) / std`, with one number for all, or one for each channel, field or element.

    A mean image has the shape that rows have at this step. A `std` of zero counts as one, so a
    constant field becomes 0 instead of NaN.
    """

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        super().__init__({"mean": _numbers(mean), "std": _numbers(std)})
        self._shapes = {"mean_shape": np.shape(mean), "std_shape": np.shape(std)}

    @property
    def _spec(self) -> Any:
        return {"Normalize": self._arguments | self._shapes}


class Cast(Transform):
    """Converts to another element type. A value that an integer type cannot hold is an error."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype_name(dtype))


class FillNaN(Transform):
    """Replaces NaN by `value`."""

    def __init__(self, value: float = 0.0) -> None:
        if np.ndim(value):
            raise OptionError("FillNaN takes one number; after Normalize, 0 is each field's mean")
        super().__init__(float(value))


class Flatten(NoArguments):
    """Gives each row one axis."""


class OneHot(Transform):
    """Turns each class id into `num_classes` float32 values: a one among zeros."""

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes)


class ToDense(NoArguments):
    """Turns sparse rows into a tensor."""


class Clamp(Transform):
    """Raises what is below `min` to it, and lowers what is above `max`. NaN stays.

    Integers keep their type, and so need whole bounds.
    """

    def __init__(self, min: float, max: float) -> None:
        super().__init__({"min": float(min), "max": float(max)})


class Log1p(NoArguments):
    """`log(1 + x)`, which is `-inf` at -1 and NaN below that.

    For counts that may be missing or negative, put `FillNaN()` and `Clamp(0, np.inf)` before it.
    """


class PadSequence(Transform):
    """Pads the rows of a ragged column to one length: an array of rows × length × an item's shape.

    Steps before it act on the items alone, and steps after it on the fill too. A null row is all
    fill. On a tensor column it pads the rows' first axis.

    Args:
        fill: Every element of the padding. The column's type must hold it, unless a `Cast` in the
            list gives one that does.
        length: The length of every batch. By default each has that of its longest row.
        max_length: The most that a batch's length may be, if it is not fixed.
        multiple_of: A batch's length is rounded up to a multiple of this.
        side: Where the padding goes.
        too_long: A row over `length` or `max_length` is a bad row, unless this is "truncate".
        truncation_side: Which end a truncated row loses.
        mask: The name of a column to add, of rows × length: 1 on a row's items and 0 on padding.
        mask_dtype: The mask's element type.
    """

    def __init__(
        self,
        fill: float = 0,
        *,
        length: int | None = None,
        max_length: int | None = None,
        multiple_of: int | None = None,
        side: Literal["left", "right"] = "right",
        too_long: Literal["fail", "truncate"] = "fail",
        truncation_side: Literal["left", "right"] = "right",
        mask: str | None = None,
        mask_dtype: Any = "bool",
    ) -> None:
        sizes = dict(length=length, max_length=max_length, multiple_of=multiple_of)
        super().__init__(
            {
                "fill": as_fill(fill, "PadSequence's fill"),
                **{name: np.asarray(it).tolist() for name, it in sizes.items() if it is not None},
                "side": side,
                "too_long": too_long,
                "truncation_side": truncation_side,
                "mask": mask,
                "mask_dtype": dtype_name(mask_dtype),
            }
        )


class ChannelsFirst(NoArguments):
    """Gives images as channels × height × width."""


class ChannelsLast(NoArguments):
    """Gives images as height × width × channels."""


class Decode(ImageTransform):
    """Decodes image files to height × width × channels.

    Any other transform of a column of image files implies `Decode()`. On an image tensor it sets
    the channels and the layout, so one list serves every kind of cache.

    Args:
        mode: "rgb", "grey" or "rgba". Alpha is dropped, not blended.
        apply_exif_orientation: Whether to turn the image upright, as its EXIF tag asks.
    """

    def __init__(self, mode: Name = "rgb", apply_exif_orientation: bool = True) -> None:
        super().__init__(mode=mode, apply_exif_orientation=apply_exif_orientation)


class Resize(ImageTransform):
    """Resizes to `(height, width)`, or to a shorter side with the aspect ratio kept.

    Args:
        interpolation: "nearest", "nearest-exact", "bilinear", "bicubic", "box", "hamming",
            "lanczos", "area", "auto" (bicubic to enlarge, area to shrink) or "random".
        max_size: The most that the longer side may be.
        antialias: Whether the filter widens as the image shrinks, as Pillow's do.
    """

    def __init__(
        self,
        size: Ints,
        interpolation: Name = "bilinear",
        max_size: int | None = None,
        antialias: bool = True,
    ) -> None:
        super().__init__(
            size=size, interpolation=interpolation, max_size=max_size, antialias=antialias
        )


class CenterCrop(ImageTransform):
    """Keeps the middle. An image that is too small is padded with zeros."""

    def __init__(self, size: Ints) -> None:
        super().__init__(size=size)


class Pad(ImageTransform):
    """Adds a border.

    Args:
        padding: For every side, `(left and right, top and bottom)` or `(left, top, right, bottom)`.
        fill: One value of 0 to 255, or one for each channel.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
    """

    def __init__(self, padding: Ints, fill: Ints = 0, padding_mode: Name = "constant") -> None:
        super().__init__(
            padding=flat_list(padding), fill=flat_list(fill), padding_mode=padding_mode
        )


class RandomCrop(ImageTransform):
    """Pads as `Pad` does, and then crops anywhere.

    An image that is still too small is a bad row, unless `pad_if_needed` pads it further.
    """

    def __init__(
        self,
        size: Ints,
        padding: Ints | None = None,
        pad_if_needed: bool = False,
        fill: Ints = 0,
        padding_mode: Name = "constant",
    ) -> None:
        super().__init__(
            size=size,
            padding=flat_list(padding),
            pad_if_needed=pad_if_needed,
            fill=flat_list(fill),
            padding_mode=padding_mode,
        )


class _CropByArea(ImageTransform):
    def __init__(
        self,
        size: Ints,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Name = "bilinear",
        antialias: bool = True,
    ) -> None:
        super().__init__(
            size=size, scale=scale, ratio=ratio, interpolation=interpolation, antialias=antialias
        )


class RandomResizedCrop(_CropByArea):
    """Crops a share `scale` of the area, with width ÷ height in `ratio`, and resizes it."""


class RandomHorizontalFlip(ImageTransform):
    """Swaps left and right, with the chance `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)


class RandomVerticalFlip(ImageTransform):
    """Swaps top and bottom, with the chance `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)


class RandomAffine(ImageTransform):
    """Rotates, shifts, zooms and shears about the centre. The size stays.

    Args:
        degrees: The most clockwise angle either way, or `(least, most)`.
        translate: The most shift either way, as fractions of the width and of the height.
        scale: The least and most zoom.
        shear: Degrees along x, as for `degrees`, or `(least, most)` along x and then along y.
        interpolation: As for `Resize`, but "area", "box" and "hamming" act as "bilinear".
    """

    def __init__(
        self,
        degrees: Floats,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Floats | None = None,
        interpolation: Name = "nearest",
        fill: Ints = 0,
    ) -> None:
        super().__init__(
            degrees=degrees,
            translate=(0, 0) if translate is None else translate,
            scale=(1, 1) if scale is None else scale,
            shear=flat_list(shear),
            interpolation=interpolation,
            fill=flat_list(fill),
        )


class ColorJitter(ImageTransform):
    """Changes brightness, contrast, saturation and hue in a random order.

    Each is `(least, most)` or the most change either way: a factor around 1, or for `hue` turns
    of the colour wheel within ±0.5.
    """

    def __init__(
        self,
        brightness: Floats | None = 0,
        contrast: Floats | None = 0,
        saturation: Floats | None = 0,
        hue: Floats | None = 0,
    ) -> None:
        given = dict(brightness=brightness, contrast=contrast, saturation=saturation, hue=hue)
        super().__init__(**{name: value for name, value in given.items() if value is not None})


class FitCrop(ImageTransform):
    """MXNet's plain crop, central or anywhere, which first enlarges an image that is too small."""

    def __init__(
        self,
        size: Ints,
        anywhere: bool = False,
        interpolation: Name = "bilinear",
        antialias: bool = True,
    ) -> None:
        super().__init__(
            size=size, anywhere=anywhere, interpolation=interpolation, antialias=antialias
        )


class RandomAreaCrop(_CropByArea):
    """MXNet's random resized crop, whose ratio is uniform and inverted half of the time."""


class RandomSquareCrop(ImageTransform):
    """Crops a square with a side in the range `side`, anywhere or central, and resizes it."""

    def __init__(
        self,
        size: Ints,
        side: Sequence[int],
        anywhere: bool = True,
        interpolation: Name = "bilinear",
        antialias: bool = True,
    ) -> None:
        super().__init__(
            size=size,
            side=side,
            anywhere=anywhere,
            interpolation=interpolation,
            antialias=antialias,
        )


class RandomWarp(ImageTransform):
    """MXNet's affine step: rotates, shears, stretches and zooms. The size follows the zoom.

    Args:
        angles: The anticlockwise degrees to choose from, such as `range(-10, 11)`.
        shear: The most slope either way.
        scale: The least and most zoom.
        ratio: The least and most that height is stretched against width.
        min_size: The least that each side of the result may be.
        max_size: The most.
        interpolation: As for `RandomAffine`.
    """

    def __init__(
        self,
        angles: Floats = 0,
        shear: float = 0,
        scale: Sequence[float] = (1, 1),
        ratio: Sequence[float] = (1, 1),
        min_size: int = 1,
        max_size: int | None = None,
        interpolation: Name = "bilinear",
        fill: Ints = 0,
    ) -> None:
        super().__init__(
            angles=flat_list(angles),
            shear=shear,
            scale=scale,
            ratio=ratio,
            min_size=min_size,
            max_size=max_size,
            interpolation=interpolation,
            fill=flat_list(fill),
        )


class HlsJitter(ImageTransform):
    """Adds up to these amounts either way to hue (0–180), lightness and saturation (0–255)."""

    def __init__(self, hue: float = 0, lightness: float = 0, saturation: float = 0) -> None:
        super().__init__(hue=hue, lightness=lightness, saturation=saturation)


class PcaNoise(ImageTransform):
    """AlexNet's lighting noise: adds one colour, drawn along ImageNet's principal components."""

    def __init__(self, std: float) -> None:
        super().__init__(std=std)


class RandomGain(ImageTransform):
    """`x * (1 ± contrast) ± illumination` on floats, drawn once for each image and not clamped."""

    def __init__(self, contrast: float = 0, illumination: float = 0) -> None:
        super().__init__(contrast=contrast, illumination=illumination)
