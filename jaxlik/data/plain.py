"""Values as JSON and arrays of numbers, for files and for other processes. Reading runs no code."""

import io
import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import IO, Any, TypeVar

import numpy as np

from jaxlik.data.names import Code, Name, Number

Kind = TypeVar("Kind", bound=type)
_TEXTS = {"name": Name, "code": Code, "number": Number}
_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}
_LONGEST_EMPTY_AXIS = 10**6  # an array with no cells costs nothing to store, whatever its shape
EXCHANGED: dict[str, type] = {}


def exchanged(kind: Kind) -> Kind:
    """Lets a dataclass pass between processes. It is rebuilt from its fields alone."""
    EXCHANGED[kind.__name__] = kind
    return kind


def packed(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON has only text keys, and no NaN, tuples or arrays. Each of those gets a tag."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, dict):
        return {"dict": [[packed(k, arrays), packed(v, arrays)] for k, v in value.items()]}
    if isinstance(value, list):
        return [packed(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": packed(list(value), arrays)}
    if isinstance(value, frozenset):
        return {"set": packed(sorted(value), arrays)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, str):
        tag = next((tag for tag, kind in _TEXTS.items() if isinstance(value, kind)), None)
        return {tag: value} if tag else value
    if isinstance(value, int | float | None):
        return value
    name = type(value).__name__
    if is_dataclass(value) and EXCHANGED.get(name) is type(value):
        parts = [getattr(value, field.name) for field in fields(value)]
        return {"record": [name, packed(parts, arrays)]}
    raise TypeError(f"a {name} is not plain data")


def unpacked(value: Any, array: Callable[[int], np.ndarray], records: Mapping[str, type]) -> Any:
    """`array` reads the one with a given number. Only these `records` are rebuilt."""

    def inner(value: Any) -> Any:
        if isinstance(value, list):
            return [inner(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        match tag, content:
            case "array", int():
                return array(content)
            case "dict", list():
                return {inner(key): inner(item) for key, item in content}
            case "tuple", list():
                return tuple(inner(content))
            case "set", list():
                return frozenset(inner(content))
            case "float", str():
                return float(content)
            case "record", [name, list(parts)]:
                return records[name](*inner(parts))
            case _, str():
                return _TEXTS[tag](content)
        raise ValueError(f"{tag!r} is no tag for a {type(content).__name__}")

    return inner(value)


def array_bytes(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def read_array(file: IO[bytes], size: int) -> np.ndarray:
    """From `size` bytes in NumPy's format. Its header is checked before anything is allocated."""
    shape, fortran_order, dtype = _HEADERS[np.lib.format.read_magic(file)](file)
    if dtype.kind not in "biuf" or not all(length >= 0 for length in shape):
        raise ValueError(f"an array holds {dtype} in shape {shape}")
    cells = math.prod(shape)
    if cells * dtype.itemsize != size - file.tell():
        raise ValueError(f"an array of shape {shape} has {size} bytes")
    if not cells and math.prod(filter(None, shape)) > _LONGEST_EMPTY_AXIS:
        raise ValueError(f"an empty array has shape {shape}")
    values = np.frombuffer(file.read(cells * dtype.itemsize), dtype)
    return values.reshape(shape, order="F" if fortran_order else "C").copy(order="K")
