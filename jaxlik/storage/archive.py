"""Plain values and arrays in a zip file: one JSON document, and a .npy member for each array."""

import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxlik.errors import Error
from jaxlik.storage.migrations import upgraded

FORMAT = "jaxlik fit"
VERSION = 2
_DOCUMENT = "fit.json"


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    """The file appears whole or not at all, and an old one stays until then."""
    arrays: list[np.ndarray] = []
    document = json.dumps(
        {"format": FORMAT, "version": VERSION, "content": _packed(content, arrays)}, allow_nan=False
    )
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save in.")
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(_DOCUMENT, document)
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile("a checksum is wrong")
                document = json.loads(archive.read(_DOCUMENT))
                if document["format"] != FORMAT:
                    raise ValueError("it has another format")
                if document["version"] > VERSION:
                    raise Error(
                        f"{path} has format version {document['version']}, and this jaxlik reads "
                        f"up to {VERSION}. Upgrade jaxlik."
                    )
                return upgraded(_unpacked(document["content"], archive), document["version"])
        except Error:
            raise
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise damaged(path, error) from error


def damaged(path: object, error: Exception) -> Error:
    return Error(f"{path} is damaged, or is not a saved fit ({type(error).__name__}: {error}).")


def _packed(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON has only text keys, and no NaN, tuples or arrays. Each of those gets a tag."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, dict):
        return {"dict": [[_packed(k, arrays), _packed(v, arrays)] for k, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_packed(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if not isinstance(value, str | int | float | None):
        raise Error(f"A fit that holds a {type(value).__name__} cannot be saved.")
    return value


def _unpacked(value: Any, archive: zipfile.ZipFile) -> Any:
    match value:
        case list():
            return [_unpacked(item, archive) for item in value]
        case {"array": int(number)}:
            with archive.open(f"{number}.npy") as member:
                return np.lib.format.read_array(member, allow_pickle=False)
        case {"dict": pairs}:
            return {_unpacked(k, archive): _unpacked(v, archive) for k, v in pairs}
        case {"tuple": items}:
            return tuple(_unpacked(items, archive))
        case {"float": text}:
            return float(text)
    return value
