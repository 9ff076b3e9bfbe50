"""Named values, read by attribute or by bracket: the `p` and `d` of a density."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from jaxlik.errors import ModelError, unknown


class UnknownName(ModelError, AttributeError, KeyError):
    """A misspelt name. It is a lookup error too, so that `hasattr` and the like work."""

    __str__ = BaseException.__str__


class Record:
    """Read-only fields, looked up when first asked for.

    It has no public method but `keys`, so that a field may be called `values` or `items`.
    """

    def __init__(self, kind: str, names: Collection[str], lookup: Callable[[str], Any]) -> None:
        self.__dict__.update(_kind=kind, _names=names, _lookup=lookup)

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str) or name not in self._names:
            raise UnknownName(unknown(self._kind, name, self._names))
        return self._lookup(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_names" not in self.__dict__:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Cannot set {name!r}: a record is read-only.")

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def keys(self) -> list[str]:
        return list(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __dir__(self) -> list[str]:
        return [name for name in self._names if name.isidentifier()]


def replaced(record: Record, name: str, value: Any) -> Record:
    """The record with one field set, which it need not have had."""
    return Record(
        record._kind, dict.fromkeys([*record, name]), lambda n: value if n == name else record[n]
    )
