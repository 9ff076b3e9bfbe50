"""A density wired to the parameter vector and the data: the static key of compiled code."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlik.arrays import Indices
from jaxlik.data.source import Geometry
from jaxlik.likelihood.graph import Graph, Node
from jaxlik.likelihood.pieces import Coded, Dense


@dataclass(frozen=True)
class Slot:
    """A stretch of the parameter vector."""

    start: int
    shape: tuple[int, ...]

    @property
    def positions(self) -> Indices:
        return self.start + np.arange(math.prod(self.shape)).reshape(self.shape)

    def read(self, theta: Array) -> Array:
        return theta[self.start : self.start + math.prod(self.shape)].reshape(self.shape)


@dataclass(frozen=True)
class PiecePlan:
    """Where a piece of a design is found: numbers of fields, and of a constant."""

    positions: Sequence[int]
    field: int
    coded: bool = False
    values: int | None = None
    contrast: int | None = None


@dataclass(frozen=True)
class Predictor:
    pieces: tuple[PiecePlan, ...]
    offset: int | None


@dataclass(frozen=True)
class Plan:
    """Says, for each input of the graph, where its value comes from."""

    graph: Graph
    geometry: Geometry
    size: int
    constants: tuple[tuple[Node, int], ...]
    slots: tuple[tuple[Node, Slot], ...]
    predictors: tuple[tuple[Node, Predictor], ...] = ()
    columns: tuple[tuple[Node, int], ...] = ()
    weights: int | None = None
    joint: bool = True
    forward: bool = False  # differentiate in forward mode only


@dataclass(frozen=True, eq=False)
class Chunk:
    """The plan with some rows, inside compiled code."""

    plan: Plan
    constants: Sequence[Array]
    fields: Sequence[Array]
    real: Array

    @property
    def weights(self) -> Array:
        return jnp.where(
            self.real, 1.0 if self.plan.weights is None else self.fields[self.plan.weights], 0.0
        )

    def pieces(self, predictor: Predictor) -> list[Dense | Coded]:
        return [
            Coded(
                piece.positions,
                self.fields[piece.field],
                None if piece.values is None else self.fields[piece.values],
                None if piece.contrast is None else self.constants[piece.contrast],
            )
            if piece.coded
            else Dense(
                piece.positions,
                self.fields[piece.field],
                int(self.plan.geometry.fields[piece.field].stacked),
            )
            for piece in predictor.pieces
        ]

    def map(self, function: Callable[[Mapping[Node, Array]], Any], theta: Array) -> Any:
        """Apply a function of the graph's inputs to each row or, if joint, to all at once."""
        plan = self.plan
        shared = {node: self.constants[index] for node, index in plan.constants}
        shared |= {node: slot.read(theta) for node, slot in plan.slots}
        by_row = {node: self.fields[index] for node, index in plan.columns}
        for node, predictor in plan.predictors:
            terms = [piece.times(theta) for piece in self.pieces(predictor)]
            terms += [] if predictor.offset is None else [self.fields[predictor.offset]]
            by_row[node] = reduce(jnp.add, terms) if terms else jnp.zeros(plan.geometry.chunk)
        if plan.joint:
            return function(shared | by_row)
        return jax.vmap(lambda row: function(shared | row), axis_size=plan.geometry.chunk)(by_row)

    def nodes(self, wanted: Sequence[Node], theta: Array) -> list[Array]:
        return self.map(lambda known: self.plan.graph.evaluate(wanted, known), theta)

    def values(self, theta: Array) -> Array:
        return self.nodes([self.plan.graph.output], theta)[0]

    def total(self, theta: Array) -> Array:
        values = self.values(theta)
        return values.sum() if self.plan.joint else self.weighted(values).sum()

    def weighted(self, values: Array) -> Array:
        """A row that a bootstrap leaves out may lie outside the support."""
        weights = self.weights
        return weights * (
            values if self.plan.weights is None else jnp.where(weights == 0, 0.0, values)
        )
