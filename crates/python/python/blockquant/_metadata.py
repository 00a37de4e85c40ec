"""Metadata as plain values that remember their type, so that what is read can be written back unchanged."""

from typing import Any

import numpy as np

_DTYPES = {f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "ui" for size in (1, 2, 4, 8)}
_DTYPES |= {"f32": np.dtype("f4"), "f64": np.dtype("f8"), "bool": np.dtype(bool)}
_KINDS = {dtype: kind for kind, dtype in _DTYPES.items()}


class _Integer(int):
    kind: str


class _Double(float):
    kind = "f64"


def to_value(kind: str, value: Any) -> Any:
    if isinstance(value, list):
        return value if kind == "string" else np.array(value, _DTYPES[kind])
    if kind in ("string", "bool", "u32", "f32"):
        return value
    if kind == "f64":
        return _Double(value)
    integer = _Integer(value)
    integer.kind = kind
    return integer


def to_entry(key: str, value: Any) -> tuple[str, str, Any]:
    if isinstance(value, (np.ndarray, np.generic)) and value.ndim <= 1:
        dtype, value = value.dtype.newbyteorder("="), value.tolist()
        if dtype in _KINDS:
            return key, _KINDS[dtype], value
    if isinstance(value, (_Integer, _Double)):
        return key, value.kind, value
    if isinstance(value, (list, tuple, np.ndarray)):
        items = [item.item() if isinstance(item, np.generic) else item for item in value]
        # As gguf-py does, and as llama.cpp needs for the types of tokens.
        return key, _kind(key, items, ("i32", "u32", "i64", "u64")), items
    return key, _kind(key, [value], ("u32", "i32", "u64", "i64")), value


def _kind(key: str, items: list[Any], integers: tuple[str, ...]) -> str:
    if all(isinstance(item, (str, bytes)) for item in items):
        return "string"
    if all(isinstance(item, bool) for item in items):
        return "bool"
    if all(isinstance(item, int) for item in items):
        for kind in integers:
            bounds = np.iinfo(_DTYPES[kind])
            if bounds.min <= min(items) and max(items) <= bounds.max:
                return kind
        raise ValueError(f"{key!r} has an integer of more than 64 bits")
    if all(isinstance(item, (int, float)) for item in items):
        if any(float(np.finfo(np.float32).max) < abs(item) < np.inf for item in items):
            raise ValueError(f"{key!r} has a number beyond float32; give it as numpy.float64")
        return "f32"
    raise TypeError(f"{key!r} must be a string, a number, a bool, or a flat list of one of these")
