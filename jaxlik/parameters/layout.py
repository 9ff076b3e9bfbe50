"""The flat vector of unconstrained numbers, and its named, labelled, natural-scale views."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxlik.arrays import Floats, Indices, Mask
from jaxlik.errors import ModelError, listing, unknown
from jaxlik.parameters.specs import Value, check_start, numbers
from jaxlik.parameters.transforms import Simplex


@dataclass(frozen=True, eq=False)
class Block:
    """One declared parameter. For a predictor, its coefficients."""

    name: str
    spec: Value
    labels: tuple[str, ...]
    raw: slice  # in the flat vector; empty when fixed
    labelled: slice  # among the labels

    def value(self, theta: Floats) -> Floats:
        if self.spec.fixed:
            return self.spec.start
        transform = self.spec.transform
        return np.asarray(transform.constrain(theta[self.raw].reshape(transform.raw_shape)))


class Constraints(NamedTuple):
    """Facts about each number in theta."""

    limited: Mask  # by running off to infinity, it reaches a limit of its parameter
    shares: Mask  # it is one of a simplex's log ratios, which reach their limits together
    logged: Mask  # it is limited, or a coefficient under a log link
    noisy: Mask  # it is limited, and the density may drown in rounding on the way there

    def among(self, kept: Indices) -> "Constraints":
        return Constraints(*(mask[kept] for mask in self))


class Layout:
    """Places each parameter in the flat vector `theta` and among the labels."""

    def __init__(
        self,
        specs: Mapping[str, Value],
        labels: Mapping[str, Sequence[str]],
        log_links: Collection[str] = (),
        smooth: bool = False,
    ) -> None:
        """`labels` names the entries of those parameters that are not labelled by index.

        A `smooth` density is known to keep its digits all the way to its parameters' limits.
        """
        self.blocks: dict[str, Block] = {}
        self.size, count, self._log_links, self._smooth = 0, 0, log_links, smooth
        for name, spec in specs.items():
            own = tuple(labels[name] if name in labels else spec.labels or _indexed(name, spec))
            size = 0 if spec.fixed else int(np.prod(spec.transform.raw_shape))
            raw, labelled = slice(self.size, self.size + size), slice(count, count + len(own))
            self.blocks[name] = Block(name, spec, own, raw, labelled)
            self.size, count = raw.stop, labelled.stop
        self.free = [block for block in self.blocks.values() if not block.spec.fixed]
        self.labels = [label for block in self.blocks.values() for label in block.labels]
        self.position = {label: index for index, label in enumerate(self.labels)}
        if len(self.position) < len(self.labels):
            repeated = [label for label, times in Counter(self.labels).items() if times > 1]
            raise ModelError(f"Two parameters would share the label {listing(repeated)}.")

    def block_of(self, label: str) -> Block:
        index = self.position[label]
        return next(block for block in self.blocks.values() if index < block.labelled.stop)

    def coordinate(self, label: str) -> int:
        """Where in theta a label of an elementwise parameter stands."""
        block = self.block_of(label)
        return block.raw.start + self.position[label] - block.labelled.start

    def positions(self, name: str) -> range:
        """Where a label, or all the labels of a parameter, stand."""
        if name in self.position:
            return range(self.position[name], self.position[name] + 1)
        if name in self.blocks:
            return range(len(self.labels))[self.blocks[name].labelled]
        raise ModelError(unknown("parameter or label", name, self.labels))

    def entries(self, theta: Floats) -> Floats:
        """The natural-scale value of every label."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.concatenate(
                [b.spec.transform.entries(b.value(theta)) for b in self.blocks.values()]
            )

    def entries_of_many(self, thetas: Floats) -> Floats:
        """As `entries`, for each row."""

        def part(block: Block) -> Floats:
            transform = block.spec.transform
            if block.spec.fixed or not transform.elementwise:
                return np.array([transform.entries(block.value(theta)) for theta in thetas])
            return transform.constrain(thetas[:, block.raw].reshape(-1, *transform.shape)).reshape(
                len(thetas), -1
            )

        with np.errstate(over="ignore", invalid="ignore"):
            return np.hstack([part(block) for block in self.blocks.values()])

    def jacobians_of_many(self, thetas: Floats) -> Floats:
        """As `jacobian`, written out for each row."""
        result = np.zeros((len(thetas), len(self.labels), self.size))
        with np.errstate(over="ignore", invalid="ignore"):
            for block in self.free:
                transform, part = block.spec.transform, result[:, block.labelled, block.raw]
                raws = thetas[:, block.raw].reshape(len(thetas), *transform.raw_shape)
                if transform.elementwise:
                    np.einsum("fii->fi", part)[:] = transform.slopes(raws).reshape(part.shape[:2])
                else:
                    part[:] = [transform.jacobian(raw).toarray() for raw in raws]
        return result

    def jacobian(self, theta: Floats) -> Any:
        """The sparse derivative of `entries` in `theta`."""
        if self.size < 100:  # a dense matrix is converted much faster than blocks are joined
            return scipy.sparse.csr_array(self.jacobians_of_many(theta[None])[0])
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [
                scipy.sparse.csr_array((len(b.labels), 0))
                if b.spec.fixed
                else b.spec.transform.jacobian(theta[b.raw].reshape(b.spec.transform.raw_shape))
                for b in self.blocks.values()
            ]
        return scipy.sparse.csr_array(scipy.sparse.block_diag(parts))

    @cached_property
    def limits(self) -> tuple[Floats, Floats]:
        """The range of every label."""
        low, high = np.empty((2, len(self.labels)))
        for block in self.blocks.values():
            low[block.labelled], high[block.labelled] = block.spec.transform.limits()
        return low, high

    @cached_property
    def estimated(self) -> Mask:
        """The labels that are not fixed."""
        return np.array([not b.spec.fixed for b in self.blocks.values() for _ in b.labels])

    @cached_property
    def constrained(self) -> Mask:
        """The numbers in `theta` that reach a limit by running off to infinity."""
        return np.concatenate(
            [np.zeros(0, bool), *(b.spec.transform.constrained() for b in self.free)]
        )

    @cached_property
    def constraints(self) -> Constraints:
        shares, logged = np.zeros((2, self.size), bool)
        for block in self.free:
            shares[block.raw] = isinstance(block.spec.transform, Simplex)
            logged[block.raw] = block.name in self._log_links
        return Constraints(
            self.constrained,
            shares,
            logged | self.constrained,
            self.constrained & (not self._smooth),
        )

    def given(self, values: Any) -> dict[int, float]:
        """Read a mapping from names or labels, or a vector by label, as values by position."""
        if not hasattr(values, "keys"):
            vector = numbers(values, "Parameter values")
            if vector.shape != (len(self.labels),):
                raise ModelError(
                    f"Give the parameters as a dict, or as {len(self.labels)} numbers in the "
                    f"order {listing(self.labels)}."
                )
            return dict(enumerate(vector.tolist()))
        entries: dict[int, float] = {}
        for name, value in dict(values).items():
            where, value = self.positions(name), numbers(value, f"The value of {name!r}")
            if value.ndim and name in self.blocks:
                transform = self.blocks[name].spec.transform
                if value.shape != transform.shape:
                    raise ModelError(f"{name!r} has shape {transform.shape}, not {value.shape}.")
                value = transform.entries(value)
            elif value.size != 1:
                raise ModelError(f"{name!r} takes one number, not {value.size}.")
            entries.update(zip(where, np.broadcast_to(value, len(where)).tolist(), strict=True))
        return entries

    def completed(self, given: Mapping[int, float]) -> Floats:
        """A value for every label: the given one, or else the declared start."""
        entries = np.concatenate(
            [b.spec.transform.entries(b.spec.start) for b in self.blocks.values()]
        )
        for index, value in given.items():
            if not self.estimated[index] and value != entries[index]:
                raise ModelError(
                    f"{self.labels[index]!r} is fixed at {entries[index]}, not {value}."
                )
            entries[index] = value
        return entries

    def start(self, overrides: Any = None) -> Floats:
        """The declared starts, with some replaced, as a flat vector."""
        entries = self.completed({} if overrides is None else self.given(overrides))
        theta = np.empty(self.size)
        for block in self.free:
            value = block.spec.transform.from_entries(entries[block.labelled])
            if value.size:  # an ordered model's predictor may have no term
                check_start(block.name, block.spec, value)
            theta[block.raw] = np.ravel(block.spec.transform.unconstrain(value))
        return theta

    def starts_of_many(self, entries: Floats) -> Floats:
        """Rows of values by label as flat vectors, which are not finite if out of range."""
        thetas = np.empty((len(entries), self.size))
        with np.errstate(all="ignore"):
            for block in self.free:
                transform = block.spec.transform
                values = transform.from_entries(entries[:, block.labelled])
                if transform.elementwise:
                    thetas[:, block.raw] = transform.unconstrain(values).reshape(
                        thetas[:, block.raw].shape
                    )
                else:
                    nothing = np.full(transform.raw_shape, np.nan)
                    thetas[:, block.raw] = [
                        transform.unconstrain(v) if transform.admits(v) else nothing for v in values
                    ]
        return thetas


def _indexed(name: str, spec: Value) -> list[str]:
    return [
        f"{name}[{','.join(map(str, index))}]" if index else name
        for index in spec.transform.indices()
    ]
