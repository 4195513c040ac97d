"""What rowmap tells each framework, once the program has imported it."""

from __future__ import annotations

from ._imports import when_imported
from ._pytrees import register_with_jax, register_with_torch


def _register_with_keras() -> None:
    import keras

    # Keras 2 has no adapters of this kind.
    if int(keras.__version__.partition(".")[0]) >= 3:
        from ._keras import register

        register()


def register() -> None:
    when_imported("jax", register_with_jax)
    when_imported("keras", _register_with_keras)
    when_imported("torch", register_with_torch)
