"""One pass over a stream: reading overlaps the work, and the rows must be those of the first."""

import re
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from jaxlik.data.rows import NoRows, Rows
from jaxlik.data.snapshots import unordered_checksum
from jaxlik.data.table import Stream, Table
from jaxlik.data.threads import WORKERS, pool
from jaxlik.errors import DataError, Error
from jaxlik.progress import progress
from jaxlik.streaming.processes import from_all
from jaxlik.streaming.streams import ONE_SHOT

Result = TypeVar("Result")


@contextmanager
def renumbered(place: Callable[[int], Any]) -> Iterator[None]:
    """An error names rows of the table in hand, and the user knows their place in the stream."""
    try:
        yield
    except Error as error:
        message = re.sub(r"(?<=\brow )\d+", lambda found: str(place(int(found[0]))), str(error))
        raise type(error)(message) from error.__cause__


def _plus(first: Any, second: Any) -> list[Any]:
    pairs = zip(first, second, strict=True)
    return [tuple(_plus(a, b)) if isinstance(a, tuple) else a + b for a, b in pairs]


def added(parts: Iterable[list[Any] | None]) -> Any:
    """Entry by entry, in order: numbers add up, lists are joined, and tuples are entered."""
    total = None
    for part in parts:
        if part is not None:
            with np.errstate(all="ignore"):
                total = part if total is None else _plus(total, part)
    return total


class Passes:
    def __init__(
        self, stream: Stream, names: Sequence[str], choose: Callable[[Table], Rows], pooled: int
    ) -> None:
        """`choose` picks a piece's rows to fit. `pooled` numbers data of many processes."""
        self.stream, self.names, self.choose, self.pooled = stream, names, choose, pooled
        self.mark: tuple[int, int] | None = None  # the first pass's rows and checksum
        self.version: Hashable = None
        self.trusted = False  # a pass has found that every row can be used

    def each(
        self, work: Callable[[Rows, int, int], Result], also: Sequence[str] = ()
    ) -> Iterator[Result]:
        """The results of `work(rows, number, first row)` on this process's pieces, in order."""

        def run(piece: Table, number: int, first: int) -> tuple[int, list[Result]]:
            checksum = 0 if version else unordered_checksum([piece.matrix(n) for n in self.names])
            piece.trusted = self.trusted and not also
            with renumbered(first.__add__):
                try:
                    rows = self.choose(piece)
                except NoRows:
                    return checksum, []
                return checksum, [work(rows, number, first)]

        def oldest() -> list[Result]:
            own, results = waiting.popleft().result()
            checksums.append(own)
            return results

        self.version = self.version if self.mark else self.stream.version()
        version = self._require_version()
        waiting: deque[Future[tuple[int, list[Result]]]] = deque()
        count = 0
        checksums: list[int] = []
        # The source is read on the caller's thread, since some, such as SQLite's, allow no other.
        with progress(self.mark and self.mark[0], "Reading") as bar:
            for number, piece in enumerate(self.stream.pieces(self.names, also)):
                waiting.append(pool("stream").submit(run, piece, number, count))
                count += len(piece)
                bar.update(len(piece))
                if len(waiting) > WORKERS:
                    yield from oldest()
                if self.mark and count > self.mark[0]:
                    break
            while waiting:
                yield from oldest()
        self._require_version()
        mark = count, sum(checksums) % 2**64
        self.mark = self.mark or mark
        if self.mark != mark:
            change = (
                "other values"
                if count == self.mark[0]
                else "more"
                if count > self.mark[0]
                else f"{count:,}"
            )
            raise DataError(
                f"The stream has changed: it gave {self.mark[0]:,} rows at first, and {change} "
                "now. " + (ONE_SHOT if not count else "It must give the same rows in every pass.")
            )

    def _require_version(self) -> Hashable:
        if self.stream.version() != self.version:
            raise DataError("The stream has changed: its files are not those of the first pass.")
        return self.version

    def from_all(self, work: Callable[[], Result], question: Hashable = None) -> list[Result]:
        return from_all(work, (self.pooled, question)) if self.pooled else [work()]

    def total(
        self,
        work: Callable[[Rows, int], list[Any]],
        also: Sequence[str] = (),
        question: Hashable = None,
    ) -> list[Any]:
        """The sum of `work(rows, number)` over the pieces of every process."""
        return added(
            self.from_all(
                lambda: added(self.each(lambda rows, number, _: work(rows, number), also)), question
            )
        )
