"""MXNet's iterators, streams of batches, and fei-nn's metrics. None of it needs MXNet."""

from . import io
from ._presets import Accuracy, CrossEntropy, MetricList, Norm
from ._stream import Stream
from .io import CSVIter, DataBatch, DataDesc, DataIter, ImageRecordIter, LibSVMIter, MNISTIter

__all__ = [
    "Accuracy",
    "CSVIter",
    "CrossEntropy",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "LibSVMIter",
    "MNISTIter",
    "MetricList",
    "Norm",
    "Stream",
    "io",
]
