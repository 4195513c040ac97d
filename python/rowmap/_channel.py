"""Objects between a process and its worker, with one copy of any large array or tensor.

A large message is written to a file in memory that has no name, whose descriptor goes through the
socket. The receiver's arrays are views of that file, and the system frees it with the last of them,
however the processes end. So only a few bytes wait in the socket, and two sides that both send
do not block each other.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import os
import pickle
import socket
import struct
import sys
import tempfile
from typing import IO, Any

import numpy as np

from . import _native
from ._errors import Error

#: The longest pickle that goes through the socket itself.
_SHORT_BYTES = 4096
#: A smaller array is copied, so that keeping a batch's labels does not keep its images.
_LARGE_BYTES = 1 << 16
_ALIGNMENT = 64
#: How many bytes follow, and whether they are the sizes of the parts of a file.
_HEADER = struct.Struct("=Q?")


def cloudpickle() -> Any:
    """That module if it is installed. It also takes lambdas, and what a script defines."""
    try:
        return importlib.import_module("cloudpickle")
    except ImportError:
        return None


def _array(data: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    return np.frombuffer(data, dtype).reshape(shape)


def _tensor(data: Any, dtype: Any, shape: Any, axes: list[int], kind: type, state: Any) -> Any:
    torch = importlib.import_module("torch")
    tensor = torch.from_numpy(data).view(dtype).reshape(shape).permute(axes)
    if kind is not torch.Tensor:
        tensor = tensor.as_subclass(kind)
    vars(tensor).update(state)
    return tensor


def _is_plain_tensor(it: Any, torch: Any) -> bool:
    """Whether it is no more than dense numbers in memory, a class and attributes."""
    methods = "__reduce_ex__", "__torch_dispatch__"
    return (
        all(getattr(type(it), name) is getattr(torch.Tensor, name) for name in methods)
        and (it.device.type, it.layout) == ("cpu", torch.strided)
        and not (it.requires_grad or it.is_quantized or it.is_nested)
        and it.numel() > 0
    )


def _reduce(it: Any) -> Any:
    """NumPy copies most arrays into a pickle, and torch every tensor's whole storage."""
    if type(it) is np.ndarray and it.nbytes >= _LARGE_BYTES and not it.dtype.hasobject:
        data: Any = np.require(it, requirements=["C", "W"]).reshape(-1).view(np.uint8)
        return _array, (pickle.PickleBuffer(data), it.dtype, it.shape)
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(it, torch.Tensor) or not _is_plain_tensor(it, torch):
        return NotImplemented
    plain = it.as_subclass(torch.Tensor).resolve_conj().resolve_neg()
    # Its axes keep their order in memory, as `channels_last` needs.
    order = sorted(range(plain.dim()), key=lambda axis: -plain.stride(axis))
    dense = plain.permute(order).contiguous()
    data = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
    axes = [order.index(axis) for axis in range(plain.dim())]
    return _tensor, (data, it.dtype, tuple(dense.shape), axes, type(it), vars(it))


@functools.cache
def _pickler(base: Any) -> Any:
    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, it: Any) -> Any:
            reduced = _reduce(it)
            if reduced is NotImplemented and hasattr(base, "reducer_override"):
                return super().reducer_override(it)
            return reduced

    return Pickler


def _parts(message: Any, base: Any = pickle.Pickler) -> list[memoryview]:
    """A pickle, and then the large buffers that it refers to."""
    file, large = io.BytesIO(), []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE_BYTES:
            return True
        large.append(buffer.raw())
        return False

    try:
        _pickler(base)(file, 5, buffer_callback=stays_inside).dump(message)
    except Exception:
        # It comes second, since a forked worker's classes would arrive as copies.
        if base is not pickle.Pickler or cloudpickle() is None:
            raise
        return _parts(message, cloudpickle().Pickler)
    return [file.getbuffer(), *large]


def _nameless_file() -> IO[bytes]:
    with contextlib.suppress(AttributeError, OSError):
        return open(os.memfd_create("rowmap"), "wb")
    return tempfile.TemporaryFile()


class Channel:
    """One end of a pair of sockets. After an interrupted call it can only be closed."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        # The program may have set a default timeout.
        end.setblocking(True)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def send(self, message: Any) -> None:
        parts = _parts(message)
        if len(parts) == 1 and len(parts[0]) <= _SHORT_BYTES:
            self._socket.sendall(_HEADER.pack(len(parts[0]), False) + parts[0])
            return
        with _nameless_file() as file:
            for part in parts:
                file.write(part)
                file.write(bytes(-len(part) % _ALIGNMENT))
            file.flush()
            sizes = np.array([len(part) for part in parts], np.int64).tobytes()
            data = _HEADER.pack(len(sizes), True) + sizes
            sent = socket.send_fds(self._socket, [data], [file.fileno()])
        if sent < len(data):
            self._socket.sendall(data[sent:])

    def receive(self) -> bytes | list[Any]:
        """The next message, for `unpickle`. Raises `EOFError` if the other end has closed."""
        header, descriptors, _, _ = socket.recv_fds(self._socket, _HEADER.size, 1)
        try:
            size, has_file = _HEADER.unpack(header + self._read(_HEADER.size - len(header)))
            data = self._read(size)
            if not has_file:
                return data
            if not descriptors:
                raise Error("this process has too many open files to hear its worker; see ulimit")
            rest, parts = _native.map_file(descriptors[0]), []
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        for size in np.frombuffer(data, np.int64).tolist():
            parts.append(rest[:size])
            rest = rest[size + -size % _ALIGNMENT :]
        return parts

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data))):
                raise EOFError
            data += more
        return data


def unpickle(received: bytes | list[Any]) -> Any:
    if isinstance(received, bytes):
        return pickle.loads(received)
    return pickle.loads(received[0], buffers=received[1:])
