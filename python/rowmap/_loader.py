"""Pickles written by release 1 name the loader's class in this module."""

from ._dataset import Loader

__all__ = ["Loader"]
