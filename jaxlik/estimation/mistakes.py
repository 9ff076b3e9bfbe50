"""Refuses a density that runs without an error but cannot mean what it says."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.errors import ModelError, listing
from jaxlik.estimation.problem import Problem
from jaxlik.likelihood import audit
from jaxlik.likelihood.calling import WHOLE_COLUMN
from jaxlik.likelihood.graph import Graph, Node
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.loop_lookups import twin_of
from jaxlik.parameters.specs import Value


def refuse_mistakes(problem: Problem, likelihood: Likelihood, theta: Floats) -> None:
    if problem.stream:

        def check(part: Problem) -> list[Any]:
            refuse_mistakes(part, likelihood.on(part.source, part.wiring.weights), theta)
            return []

        if lookups_in(likelihood):
            problem.stream.total(check)
        else:
            check(problem.held)
        return
    if problem.definition.at_once and problem.definition.regression:
        return
    if problem.definition.whole:  # the user's function is of one row
        likelihood = problem.over_rows("The density", problem.definition.density)
    plan, table = likelihood.plan, problem.rows.table
    columns = tuple(node for node, _ in plan.columns)
    predictors = tuple(node for node, _ in plan.predictors)
    refuse_by_trace(plan.graph, None if plan.joint else columns + predictors, len(table))
    if not plan.joint and _closes_over_data(problem, likelihood):
        raise ModelError(
            "The density reads the data from outside, and not from `d`, so each row would count "
            f"all of them. Read columns as d.name. It {WHOLE_COLUMN}"
        )
    if not lookups_in(likelihood):
        return
    # At a start of zeros, a wrong entry could be multiplied away.
    jittered = theta + 1e-3 * (np.abs(theta) + 1e-3) * np.random.default_rng(0).uniform(
        size=len(theta)
    )
    _refuse_strays_in_loops(problem, likelihood, jittered)
    if not (nodes := _plain_lookups(likelihood)):
        return
    found = likelihood.stray_indices(jittered, nodes).reshape(-1, len(nodes), 2)
    if len(where := np.argwhere(found[..., 0] >= 0)):
        row, which = where[0]
        position, index = found[row, which]
        names = listing(_names_behind(problem, likelihood, nodes[which]) or ["a constant"])
        place = (
            f"at position {position} of its index"
            if plan.joint
            else f"in row {table.position(row)}"
        )
        raise ModelError(
            f"The density uses the index {index}, which is out of range, {place}. The lookup "
            "involves "
            f"{names}. Codes must run "
            "from 0 to one less than the length; jl.linear('0 + C(group)') takes any codes.",
            None if plan.joint else table.position(where[:, 0]),
        )


def refuse_by_trace(graph: Graph, by_row: tuple[Node, ...] | None, rows: int) -> None:
    """`by_row` are the inputs that hold one row's values, or None for a joint density."""
    if by_row is not None and audit.treats_a_row_as_a_column(graph, by_row, rows):
        raise ModelError(
            f"The density takes a sum, mean, lag or other statistic of a column. It {WHOLE_COLUMN}"
        )
    if audit.works_on_bits(graph):
        raise ModelError(
            "The density applies ~ or ^ to an integer, which works on its bits. Write d.x == 0, "
            "or d.x ** 2."
        )


def lookups_in(likelihood: Likelihood) -> bool:
    """Whether the density indexes anything with what the data could put out of range."""
    return bool(_plain_lookups(likelihood) or _twin(likelihood))


def _twin(likelihood: Likelihood) -> Graph | None:
    return twin_of(likelihood.plan.graph, tuple(node for node, _ in likelihood.plan.columns))


def _refuse_strays_in_loops(problem: Problem, likelihood: Likelihood, theta: Floats) -> None:
    if (graph := _twin(likelihood)) is None:
        return
    twin = Likelihood(
        replace(likelihood.plan, graph=graph), likelihood.constants, likelihood.source
    )
    same = np.isclose(twin.values(theta), likelihood.values(theta), 1e-9, 1e-12, equal_nan=True)
    if not same.all():
        raise ModelError(
            "The density uses an index that is out of range, inside a loop or a branch. Codes "
            "must run from 0 to one less than the length.",
            None if likelihood.plan.joint else problem.rows.table.position(np.flatnonzero(~same)),
        )


def _plain_lookups(likelihood: Likelihood) -> tuple[Node, ...]:
    plan = likelihood.plan
    varied = tuple(node for node, _ in (*plan.predictors, *plan.slots))
    return audit.lookups(plan.graph, tuple(node for node, _ in plan.columns), varied, plan.joint)


def _closes_over_data(problem: Problem, likelihood: Likelihood) -> bool:
    plan, origin = likelihood.plan, problem.rows.table.origin
    if not plan.columns and not plan.predictors:
        return len(origin) > 1
    for node, index in plan.constants:
        uses = {step.name for step in plan.graph.steps if node in step.inputs}
        whole = plan.graph.types[node].shape[:1] == (len(origin),) and uses - {
            "dynamic_slice",
            "gather",
        }
        if (
            whole
            and len(origin) > 2
            and any(
                np.array_equal(likelihood.constants[index], origin.fetch(n)) for n in origin.names
            )
        ):
            return True
    return False


def _names_behind(problem: Problem, likelihood: Likelihood, node: Node) -> list[str]:
    plan = likelihood.plan
    shared = [
        n for n, s in problem.definition.specs.items() if isinstance(s, Value) and not s.fixed
    ]
    inputs = [
        *zip(shared, plan.slots, strict=True),
        *zip(problem.wiring.columns, plan.columns, strict=False),
    ]
    return [name for name, (source, _) in inputs if node in plan.graph.downstream([source])]
