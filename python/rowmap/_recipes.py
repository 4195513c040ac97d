"""The steps of current training recipes, with torchvision's names, arguments and distributions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from ._errors import OptionError
from ._transform import Floats, ImageTransform, Ints, Name, Transform, flat_list, specs


def _pair(values: Floats) -> Any:
    """One number stands for two that are equal."""
    return np.repeat(values, 2) if np.size(values) == 1 else values


class RandomRotation(ImageTransform):
    """Rotates by a random angle.

    Args:
        degrees: The most anticlockwise angle either way, or `(least, most)`.
        expand: Whether the result grows to hold the whole image.
        center: The `(x, y)` that stays, from the top left corner. The middle by default.
        fill: The colour outside the image: one value, or one for each channel.
    """

    def __init__(
        self,
        degrees: Floats,
        interpolation: Name = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Ints | None = 0,
    ) -> None:
        super().__init__(
            degrees=degrees,
            interpolation=interpolation,
            expand=expand,
            center=center,
            fill=flat_list(fill),
        )


class ScaleJitter(ImageTransform):
    """Fits the image into `target_size`, and zooms it by a factor in `scale_range`.

    A crop should follow. As in torchvision, `target_size` is `(width, height)`.
    """

    def __init__(
        self,
        target_size: Ints,
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Name = "bilinear",
        antialias: bool = True,
    ) -> None:
        super().__init__(
            target_size=_pair(target_size),
            scale_range=scale_range,
            interpolation=interpolation,
            antialias=antialias,
        )


class Letterbox(ImageTransform):
    """Fits the whole image into `size` with its aspect ratio kept, and fills the rest evenly."""

    def __init__(
        self, size: Ints, fill: Ints = 114, interpolation: Name = "bilinear", antialias: bool = True
    ) -> None:
        super().__init__(
            size=size, fill=flat_list(fill), interpolation=interpolation, antialias=antialias
        )


class Grayscale(ImageTransform):
    """Makes every image grey, in 1 channel or in 3 equal ones."""

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__(num_output_channels=num_output_channels)


class RandomGrayscale(ImageTransform):
    """Makes an image grey with the chance `p`, and keeps its channels."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p=p)


class _ByChance(ImageTransform):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p=p)


class RandomInvert(_ByChance):
    """Turns an image into its negative, with the chance `p`."""


class RandomAutocontrast(_ByChance):
    """Stretches each channel so that it runs from 0 to 255, with the chance `p`."""


class RandomEqualize(_ByChance):
    """Flattens each channel's histogram, with the chance `p`."""


class RandomSolarize(ImageTransform):
    """Inverts the samples from `threshold` up to 255, with the chance `p`."""

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(threshold=threshold, p=p)


class RandomPosterize(ImageTransform):
    """Keeps each sample's highest `bits`, with the chance `p`."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(bits=bits, p=p)


class RandomAdjustSharpness(ImageTransform):
    """With the chance `p`, blurs at a factor of 0, or sharpens as much at 2."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(sharpness_factor=sharpness_factor, p=p)


class GaussianBlur(ImageTransform):
    """Blurs by a random amount.

    Args:
        kernel_size: An odd side, or `(width, height)`.
        sigma: The standard deviation in pixels, or its `(least, most)`.
    """

    def __init__(self, kernel_size: Ints, sigma: Floats = (0.1, 2.0)) -> None:
        super().__init__(kernel_size=_pair(kernel_size), sigma=_pair(sigma))


class RandomErasing(ImageTransform):
    """Fills a random rectangle, with the chance `p`.

    It may stand among the steps on pixels, or after all the arithmetic, where 0 is a normalised
    image's mean colour.

    Args:
        scale: Its least and most share of the area.
        ratio: Its least and most height ÷ width.
        value: One number, one for each channel, or "random" for standard normal noise.
        inplace: Has no effect.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Floats | Literal["random"] = 0.0,
        inplace: bool = False,
    ) -> None:
        if isinstance(value, str) and value != "random":
            raise OptionError(f'the value of RandomErasing is numbers or "random", not {value!r}')
        colour = None if isinstance(value, str) else flat_list(value)
        super().__init__(p=p, scale=scale, ratio=ratio, value=colour)


class RandAugment(ImageTransform):
    """Applies `num_ops` of 14 operations, each with `magnitude` out of `num_magnitude_bins`."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Name = "nearest",
        fill: Ints | None = None,
    ) -> None:
        super().__init__(
            num_ops=num_ops,
            magnitude=magnitude,
            num_magnitude_bins=num_magnitude_bins,
            interpolation=interpolation,
            fill=flat_list(fill),
        )


class TrivialAugmentWide(ImageTransform):
    """Applies one of 14 operations, with a random magnitude from a wide range."""

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Name = "nearest",
        fill: Ints | None = None,
    ) -> None:
        super().__init__(
            num_magnitude_bins=num_magnitude_bins, interpolation=interpolation, fill=flat_list(fill)
        )


class AutoAugment(ImageTransform):
    """Applies a pair of operations from the policy learned on "imagenet", "cifar10" or "svhn"."""

    def __init__(
        self, policy: Name = "imagenet", interpolation: Name = "nearest", fill: Ints | None = None
    ) -> None:
        super().__init__(policy=policy, interpolation=interpolation, fill=flat_list(fill))


class _Container(Transform):
    def __init__(self, transforms: Iterable[Transform], **arguments: Any) -> None:
        super().__init__({"transforms": list(transforms), **arguments})

    @property
    def _spec(self) -> Any:
        inner = specs(self._arguments["transforms"])
        return {type(self).__name__: {**self._arguments, "transforms": inner}}


class Compose(_Container):
    """Several transforms as one. In a column's list it stands for them, whatever they are."""

    def __init__(self, transforms: Iterable[Transform]) -> None:
        super().__init__(transforms)


class RandomApply(_Container):
    """Applies all of these steps on pixels with the chance `p`, and otherwise none."""

    def __init__(self, transforms: Iterable[Transform], p: float = 0.5) -> None:
        super().__init__(transforms, p=float(p))


class RandomChoice(_Container):
    """Applies one of these steps on pixels. `p` has their weights, which are equal by default."""

    def __init__(self, transforms: Sequence[Transform], p: Iterable[float] | None = None) -> None:
        super().__init__(transforms, p=[1.0] * len(transforms) if p is None else [*map(float, p)])
