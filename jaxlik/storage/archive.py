"""Plain values and arrays in a zip file: one JSON document, and a .npy member for each array."""

import json
import os
import shutil
import stat
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxlik.data.plain import packed, read_array, unpacked
from jaxlik.errors import Error
from jaxlik.estimation.search import MOST_FOR_A_MATRIX

FORMAT = "jaxlik fit"
VERSION = 3
_DOCUMENT = "fit.json"
# A zip file can unpack to a thousand times its size. Labels shrink about 15 times; numbers less.
_MOST_EXPANSION = 50
_ALWAYS_ALLOWED = 2**24  # bytes


def write(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    """Nothing is compressed, so that no fit can come near the limit on unpacking."""
    arrays: list[np.ndarray] = []
    try:
        document = {"format": FORMAT, "version": VERSION, "content": packed(content, arrays)}
    except TypeError as error:
        raise Error(f"This fit cannot be saved: {error}.") from None
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_DOCUMENT, json.dumps(document, allow_nan=False))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def _replacing(given: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all. An old one stays until then, and gives its rights."""
    path = Path(os.path.realpath(given))  # a link stays, and what it points to is replaced
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {path.parent} to save in.")
    if (exists := os.path.lexists(path)) and not path.is_file():
        raise OSError(f"{path} is not a regular file, so a fit cannot take its place.")
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only.")
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    mode = 0o600 if exists else 0o666  # nobody may open it before it has the old one's rights
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if exists:
                _copy_rights(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_rights(old: Path, new: Path) -> None:
    wanted = old.stat()
    if new.stat().st_uid != wanted.st_uid:
        with suppress(PermissionError):  # only an administrator can give a file away
            os.chown(new, wanted.st_uid, -1)
    if new.stat().st_gid != wanted.st_gid:
        try:
            os.chown(new, -1, wanted.st_gid)
        except PermissionError:  # its group's rights must not pass to another group
            new.chmod(stat.S_IMODE(wanted.st_mode) & ~stat.S_IRWXG)
            return
    shutil.copystat(old, new)  # with any access lists; writing then renews the time


class _Members:
    """Reads a zip file's members, up to a total that its size on disk justifies."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self.archive = archive
        self.room = _ALWAYS_ALLOWED + _MOST_EXPANSION * size

    def _admitted(self, name: str) -> zipfile.ZipInfo:
        member = self.archive.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is compressed in a way that jaxlik never uses")
        self.room -= member.file_size
        if self.room < 0:
            raise ValueError("it unpacks to far more than a fit of its size on disk")
        return member

    def document(self) -> bytes:
        member = self._admitted(_DOCUMENT)
        with self.archive.open(member) as file:
            return file.read(member.file_size)

    def array(self, number: int) -> np.ndarray:
        member = self._admitted(f"{number}.npy")
        with self.archive.open(member) as file:
            return read_array(file, member.file_size)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], int]:
    """The content, and the version of its format."""
    with Path(path).open("rb") as file, reporting_damage(path), zipfile.ZipFile(file) as archive:
        members = _Members(archive, os.fstat(file.fileno()).st_size)
        text = members.document()
        document = json.loads(text)
        if document["format"] != FORMAT:
            raise ValueError("it has another format")
        if (version := document["version"]) > VERSION:
            raise Error(
                f"{path} has format version {version}, and this jaxlik reads up to {VERSION}. "
                "Upgrade jaxlik."
            )
        if version < 3:
            # These were compressed, and their two covariances may be nearly all zeros. Each
            # parameter has a label between quotes.
            parameters = min(text.count(b'"') // 2, MOST_FOR_A_MATRIX)
            members.room += 2 * 8 * parameters**2
        return unpacked(document["content"], members.array, {}), version


@contextmanager
def reporting_damage(path: object) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        reason = f"{type(error).__name__}: {error}"
        raise Error(f"{path} is damaged, or is not a saved fit ({reason:.300}).") from error
