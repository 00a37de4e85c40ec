"""Reading and writing GGUF files. NumPy is imported only on use, as the command does without it."""

from __future__ import annotations

import math
import operator
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Self

    from ._native import Path, QType

# The types that NumPy has too. All others are held as bytes.
_DTYPES = {f"F{bits}": f"float{bits}" for bits in (16, 32, 64)}
_DTYPES |= {f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}


def _stored_shape(shape: tuple[int, ...], qtype: str) -> tuple[int, ...]:
    if qtype in _DTYPES:
        return shape
    values, size = _native.block_size(qtype)
    return (*shape[:-1], math.prod(shape[-1:]) // values * size)


class Tensor:
    """A tensor in a file, with its `name`, its `qtype`, and a `shape` that ends with the row length."""

    def __init__(self, file: _Open, place: tuple[int, int], name: str, shape: tuple[int, ...], qtype: str):
        self._file, self._place = file, place
        self.name, self.shape, self.qtype = name, shape, qtype

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.qtype} {self.shape}>"

    @property
    def nbytes(self) -> int:
        """The size of its data."""
        values, size = _native.block_size(self.qtype)
        return math.prod(self.shape) // values * size

    def read(self, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        """Read the data as `quantize` gives it: all, or `start:stop` of the first of several axes."""
        shape, offset, size = self.shape, 0, self.nbytes
        if start is not None or stop is not None:
            if len(shape) < 2:
                raise ValueError(f"{self.name!r} is one row, and is read whole")
            rows, each = range(shape[0])[start:stop], size // (shape[0] or 1)
            shape, offset, size = (len(rows), *shape[1:]), rows.start * each, len(rows) * each
        return self._shaped(self._file.get().read(*self._place, offset, size), shape)

    def dequantize(self, start: int | None = None, stop: int | None = None) -> NDArray[np.float32]:
        """As `read`, but decoded to float32."""
        data = self.read(start, stop)
        return (
            data.astype("float32", copy=False)
            if self.qtype != "F16" and self.qtype in _DTYPES
            else _native.dequantize(data, self.qtype)
        )

    def map(self) -> NDArray[Any]:
        """As `read`, but mapped and read-only. A file that is then cut short kills the process."""
        import numpy as np

        return self._shaped(np.asarray(self._file.get().map(*self._place)), self.shape)

    def _shaped(self, data: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        return data.view(_DTYPES.get(self.qtype, "uint8")).reshape(_stored_shape(shape, self.qtype))


class _Open:
    """What a reader shares with its tensors."""

    def __init__(self, path: Path) -> None:
        self.input: _native.Input | None = _native.Input(path)

    def get(self) -> _native.Input:
        if self.input is None:
            raise ValueError("the reader is closed")
        return self.input


class Reader:
    """A GGUF file, or all the shards of a model from the first. Opening checks the header and reads no tensor."""

    def __init__(self, path: Path) -> None:
        self._file = _Open(path)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The keys but `split.*`, in order. Arrays of numbers are NumPy's, and those of strings are lists."""
        from ._metadata import to_value

        return {key: to_value(kind, value) for key, kind, value in self._file.get().metadata()}

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors by name, in order."""
        return {
            name: Tensor(self._file, place, name, tuple(reversed(shape)), qtype)
            for place, (name, shape, qtype) in self._file.get().tensors()
        }

    def close(self) -> None:
        """Close the files. What has been read or mapped stays valid."""
        self._file.input = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Writer:
    """A GGUF file whose tensors are declared first, as `{name: (shape, qtype)}`, and then written in any order.

    It appears only when it is complete and closed. In metadata, an int is a u32 if it fits, a list of them is
    of i32, and a float is an f32. NumPy's scalars and arrays, and what a `Reader` gave, keep their types.
    """

    _is_open = False

    def __init__(
        self, path: Path, metadata: Mapping[str, Any], tensors: Mapping[str, tuple[Sequence[int], QType]]
    ) -> None:
        from ._metadata import to_entry

        self._unwritten = {
            name: (index, tuple(map(operator.index, shape)), _native.type_name(qtype))
            for index, (name, (shape, qtype)) in enumerate(tensors.items())
        }
        self._output = _native.Output(
            path,
            [to_entry(key, value) for key, value in metadata.items()],
            [(name, shape[::-1], qtype) for name, (_, shape, qtype) in self._unwritten.items()],
        )
        self._is_open = True

    def write(self, name: str, data: Any) -> None:
        """Write one tensor's data, as `quantize` or `Tensor.read` gives it."""
        from ._arrays import contiguous, is_bfloat16

        if name not in self._unwritten:
            raise ValueError(f"{name!r} was not declared, or has been written")
        (index, shape, qtype), data = self._unwritten[name], contiguous(data)
        found, needed = (
            (data.shape, data.dtype.name),
            (_stored_shape(shape, qtype), _DTYPES.get(qtype, "uint8")),
        )
        if found != needed and not (qtype == "BF16" and is_bfloat16(data.dtype) and data.shape == shape):
            raise ValueError(f"{name!r} is {qtype} of {shape}, and needs data of {needed}, not {found}")
        del self._unwritten[name]
        self._output.write(index, data)

    def close(self) -> None:
        """Give the file its name, replacing any older one. If a tensor is missing, nothing is left."""
        if self._is_open:
            self._is_open = False
            self._output.finish()

    def __del__(self) -> None:
        if self._is_open:
            warnings.warn(
                "a Writer was not closed, so its file was not written", RuntimeWarning, stacklevel=2
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if raised:
            self._is_open = False
            self._output.discard()
        else:
            self.close()


def write_gguf(path: Path, metadata: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
    """Write a whole file. A tensor is an array of numbers, `(blocks, qtype)`, or a reader's `Tensor`."""
    with Writer(path, metadata, {name: _declare(name, tensor) for name, tensor in tensors.items()}) as writer:
        for name, tensor in tensors.items():
            data = tensor[0] if isinstance(tensor, tuple) else tensor
            writer.write(name, data.read() if isinstance(data, Tensor) else data)


def _declare(name: str, tensor: Any) -> tuple[tuple[int, ...], str]:
    from ._arrays import contiguous, is_bfloat16

    if isinstance(tensor, Tensor):
        return tensor.shape, tensor.qtype
    data = contiguous(tensor[0] if isinstance(tensor, tuple) else tensor)
    if isinstance(tensor, tuple):
        qtype, (values, size) = _native.type_name(tensor[1]), _native.block_size(tensor[1])
        if values > 1 and data.dtype != "uint8":
            raise TypeError(
                f"{name!r} needs the uint8 blocks that quantize gives for {qtype}, not {data.dtype}"
            )
        row = math.prod(data.shape[-1:]) * data.itemsize // size * values
        return (*data.shape[:-1], row), qtype
    if is_bfloat16(data.dtype):
        return data.shape, "BF16"
    for qtype, dtype in _DTYPES.items():
        if data.dtype == dtype:
            return data.shape, qtype
    raise TypeError(f"{name!r} is of {data.dtype}, which GGUF lacks; blocks are given as (data, qtype)")
