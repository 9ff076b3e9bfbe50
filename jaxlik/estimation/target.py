"""The objective of a fit: a likelihood and any penalty, frozen."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxlik.arrays import Floats
from jaxlik.data.blocks import subsample
from jaxlik.errors import DataError, ModelError
from jaxlik.estimation.definition import TRIALS, LatentValues
from jaxlik.estimation.estimate import Estimate, no_spread
from jaxlik.estimation.firth import Firth
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.regularity import whitener
from jaxlik.estimation.settling import Objectives
from jaxlik.likelihood.batch import side_by_side
from jaxlik.likelihood.calling import one_number
from jaxlik.likelihood.fingerprint import same_array
from jaxlik.likelihood.likelihood import Likelihood
from jaxlik.likelihood.wiring import of_parameters
from jaxlik.optimize.objective import Objective, Sum


class Target:
    """The objective of a fit, with the user's functions frozen as they were at its start."""

    def __init__(self, problem: Problem) -> None:
        self.problem, penalty = problem, problem.definition.penalty
        self.density = problem.likelihood()
        self.likelihood = self._prepared(self.density)
        self.penalty = penalty and of_parameters(
            "The penalty", penalty, problem.layout, partial(one_number, "The penalty")
        )
        self.firth, regression = None, problem.definition.regression
        if regression and regression.firth:
            offset = problem.wiring.predictors["mu"].offset
            shift: Any = None if offset is None else problem.wiring.fields[offset].values
            self.firth = Firth(
                regression.law,
                regression.link,
                problem.designs["mu"],
                shift,
                self._counts(problem.rows.weights),
            )
        self.objective = self.penalized(self.likelihood, 1.0)
        self._latent: dict[bytes, LatentValues] = {}
        self._witness: tuple[Floats, bool, float, Floats] | None = None

    @cached_property
    def by_unit(self) -> Likelihood:
        """Its terms' slopes are the scores of the rows, or of the groups."""
        build = self.problem.definition.by_unit
        return build(self.problem) if build else self.likelihood

    def latent(self, theta: Floats) -> LatentValues:
        if theta.tobytes() not in self._latent:
            self.verify_density()
            assert self.problem.definition.latent is not None
            self._latent[theta.tobytes()] = self.problem.definition.latent.solve(
                self.problem, theta
            )
        return self._latent[theta.tobytes()]

    def _prepared(self, likelihood: Likelihood) -> Likelihood:
        large = (
            self.problem.source.count > 50_000
            and likelihood.source.resident
            and not likelihood.plan.joint
        )
        return likelihood.with_data_terms_stored() if large else likelihood

    def penalized(self, likelihood: Likelihood, share: float) -> Objective:
        # Beside a subsample, Firth's penalty is dear and does little.
        penalty = self.penalty or (self.firth if share == 1 else None)
        return Sum(likelihood, penalty, share) if penalty else likelihood

    def _counts(self, weights: Floats | None) -> Floats:
        problem = self.problem
        trials = (
            problem.column(TRIALS)
            if TRIALS in problem.wiring.columns
            else np.ones(problem.source.count)
        )
        return trials if weights is None else trials * weights

    def reported(self, estimate: Estimate) -> Estimate:
        """Firth's penalty moves the estimate, and leaves its covariance to the likelihood."""
        if self.firth is None or not (basis := estimate.spread.regular).size:
            return estimate
        root = whitener(basis.T @ self.likelihood.along(estimate.theta, basis))
        spread = (
            no_spread(len(basis))
            if root is None
            else estimate.spread._replace(regular=basis @ root)
        )
        return replace(estimate, find_spread=lambda: spread)

    def on_subsample(self, size: int) -> Objective:
        """An objective that is about `size / rows` times this one."""
        source = self.problem.source
        sample = subsample(self.problem.wiring.fields, source.geometry, source.count, size)
        likelihood = Likelihood(self.density.plan, self.density.constants, sample, cheap=False)
        return self.penalized(self._prepared(likelihood), size / source.count)

    def many(self, capacity: int, values: Mapping[int, Floats] | None = None) -> Objectives:
        """The objective for many members, which may have their own values of some fields."""
        batch = side_by_side(self.density if values else self.likelihood, values or {}, capacity)
        firth, weights = self.firth, (values or {}).get(self.problem.wiring.weights)  # type: ignore[arg-type]
        if firth is None:
            return Objectives(batch, self.penalty or None)
        if weights is None:
            return Objectives(batch, firth=lambda _: firth)
        return Objectives(
            batch, firth=[firth.with_counts(self._counts(row)) for row in weights].__getitem__
        )

    def on(self, problem: Problem) -> "Target":
        """The same frozen functions on other values of the same fields."""
        if problem.definition.whole:  # it has worked out what it needs from the old values
            return Target(problem)
        target = copy.copy(self)
        target.problem, target._witness = problem, None
        target.__dict__.pop("by_unit", None)
        target.density = target.likelihood = self.density.on(problem.source, problem.wiring.weights)
        target.firth = self.firth and self.firth.with_counts(target._counts(problem.rows.weights))
        target.objective = target.penalized(target.likelihood, 1.0)
        return target

    def varied(self, field: int, values: Floats) -> "Target":
        return self.on(self.problem.with_field(field, values))

    def weighted(self) -> "Target":
        """The same objective, with a field of weights even if they are all one."""
        problem = self.problem
        if problem.wiring.weights is not None:
            return self
        wiring = replace(problem.wiring, weights=(number := len(problem.wiring.fields)))
        return self.on(
            replace(problem, wiring=wiring).with_field(number, np.ones(problem.source.count))
        )

    def loglik(self, theta: Floats, objective: float) -> float:
        penalty = self.penalty or self.firth
        return objective - penalty.expand(theta, False).value if penalty else objective

    def seal(self) -> None:
        """Keep the latest pass as a fingerprint of the data. It costs nothing more."""
        self._witness = self.likelihood.latest
        self.problem.held.rows.table.origin.seal()

    def verify(self) -> None:
        """Refuse to go on if something has changed that the fit could not freeze."""
        if self.problem.source.borrowed and not self._repeats_witness(self.likelihood):
            raise DataError(
                "A matrix in the data has been changed since this fit was made, and a fit "
                "keeps no copy of one so large. Fit again, or restore the matrix."
            )
        if self.density.plan.graph.opaque:  # its rules and callbacks still read the user's globals
            self.verify_functions()

    def verify_density(self) -> None:
        """Check both, before the model's functions are traced anew on the fitted rows."""
        self.verify()
        if not self.density.plan.graph.opaque:
            self.verify_functions()

    def verify_functions(self) -> None:
        """Refuse to trace the user's functions anew if what they read has changed."""
        then, now = self.density, self.problem.likelihood()
        if then.plan.graph.opaque:  # only the numbers can show a change in its rules or callbacks
            now = self._prepared(now)
            if self.likelihood.plan.graph is self.likelihood.plan.graph.guarded:
                now.guard()
            same = self._repeats_witness(now)
        else:
            same = then.plan.graph.guarded == now.plan.graph.guarded and all(
                map(same_array, now.constants, then.constants)
            )
        if not same:
            raise ModelError(
                "The density has changed since this fit was made, through a global or an array "
                "that it reads. Fit again, or restore the value."
            )

    def _repeats_witness(self, likelihood: Likelihood) -> bool:
        return self._witness is None or likelihood.repeats(*self._witness)
