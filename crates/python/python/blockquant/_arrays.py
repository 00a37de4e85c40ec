"""Arrays for the native module, from whatever it does not take as it is. None is copied without need."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Stands in for torch's bfloat16, which NumPy lacks.
BFLOAT16 = np.dtype([("bfloat16", "u2")])


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype == BFLOAT16 or dtype.name == "bfloat16"


def _array(value: Any, widen: bool) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        if value.device.type != "cpu":
            raise TypeError(f"the tensor is on {value.device}; move it with .cpu()")
        value = value.detach().resolve_conj().resolve_neg()
        if value.dtype == torch.bfloat16:
            value = value.float() if widen else value.view(torch.int16).numpy().view(BFLOAT16)
    array = np.asarray(memoryview(value) if isinstance(value, bytes) else value)
    if array.dtype.hasobject:
        raise TypeError(f"an array of numbers is needed, not {type(value).__name__} of {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _real(array: NDArray[Any]) -> NDArray[Any]:
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise TypeError(f"real numbers are needed, not {array.dtype}")
    return array


def viewable(value: Any) -> NDArray[Any]:
    array = _array(value, widen=True)
    places = (array.ctypes.data, *array.strides)
    return array.copy() if any(place % (array.itemsize or 1) for place in places) else array


def contiguous(value: Any) -> NDArray[Any]:
    return np.asarray(_array(value, widen=False), order="C")


def floats(value: Any) -> NDArray[Any]:
    array = _array(value, widen=False)
    is_half = array.dtype == np.float16 or is_bfloat16(array.dtype)
    return np.asarray(array, order="C") if is_half else np.asarray(_real(array), np.float32, order="C")


def singles(value: Any) -> NDArray[Any]:
    return viewable(np.asarray(_real(_array(value, widen=True)), np.float32))


def contiguous_singles(value: Any) -> NDArray[Any]:
    return contiguous(singles(value))
