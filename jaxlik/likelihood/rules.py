"""Turns a user's `custom_jvp` rules into jaxprs, which cannot change and can be compared.

A rule calls its own function, or others that have rules, so it is followed until it comes round.
One that never does is left as it is, and keeps its graph opaque.
"""

from collections.abc import Hashable
from typing import Any

from jax.extend import linear_util

from jaxlik.likelihood.fingerprint import Fingerprint, TracedRule, plain_rule_of
from jaxlik.rewriting import copy_of, rewritten

_DEEPEST = 4  # rules within rules


def with_traced_rules(jaxpr: Any) -> Any:
    met: dict[Hashable, TracedRule] = {}

    def follow(inner: Any, depth: int) -> Any:
        return rewritten(inner, constant=copy_of, step=lambda equation: replace(equation, depth))

    def replace(equation: Any, depth: int) -> Any:
        rule = equation.params.get("jvp_jaxpr_fun")
        if rule is None or equation.params["symbolic_zeros"] or equation.params["num_consts"]:
            return equation
        if depth > _DEEPEST or not Fingerprint(rule).opaque or not (plain := plain_rule_of(rule)):
            return equation
        key = plain, *(var.aval for var in equation.invars)
        if key not in met:
            try:
                inner, constants, zeros = rule.call_wrapped(*[False] * len(equation.invars))
            except Exception:  # a rule that fails does no harm where no parameter reaches it
                return equation
            traced = met[key] = TracedRule()
            traced.parts = follow(inner, depth + 1), list(map(copy_of, constants)), zeros
        wrapped = linear_util.wrap_init(met[key], debug_info=rule.debug_info)
        return equation.replace(params=equation.params | {"jvp_jaxpr_fun": wrapped})

    return rewritten(jaxpr, step=lambda equation: replace(equation, 0))
