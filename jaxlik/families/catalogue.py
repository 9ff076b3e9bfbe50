"""The built-in families by name, and how they relate to each other."""

from typing import Any

from jaxlik.errors import ModelError, unknown
from jaxlik.families import categories, continuous, counts, tweedie, warped
from jaxlik.families.family import Family

BY_NAME = {
    law.name: Family._of(law)
    for law in (
        *(warped.normal, warped.logistic, continuous.student_t, continuous.beta),
        *(warped.exponential, continuous.gamma, continuous.inverse_gaussian, tweedie.tweedie),
        *(
            warped.weibull,
            warped.lognormal,
            warped.loglogistic,
            warped.gev,
            warped.generalized_pareto,
        ),
        *(counts.binomial, counts.beta_binomial, counts.poisson, counts.negbin),
        *(categories.multinomial, categories.ordered("logit")),
    )
}
BY_NAME |= {
    "gaussian": BY_NAME["normal"],
    "zip": BY_NAME["poisson"].zero_inflated(),
    "zinb": BY_NAME["negbin"].zero_inflated(),
    "hurdle_poisson": BY_NAME["poisson"].hurdle(),
    "hurdle_negbin": BY_NAME["negbin"].hurdle(),
}

# A family within a larger one, and the parameter that is then at its limit, if any is
NESTED = {
    ("poisson", "negbin"): "theta",
    ("normal", "student_t"): "df",
    ("binomial", "beta_binomial"): "precision",
    ("exponential", "gamma"): None,
    ("exponential", "weibull"): None,
    ("exponential", "generalized_pareto"): None,
}


def family_named(name: Any) -> Family:
    if not isinstance(name, str) or name not in BY_NAME:
        raise ModelError(unknown("family", name, BY_NAME))
    return BY_NAME[name]


def from_recipe(recipe: tuple[Any, ...]) -> Family:
    name, *steps = recipe
    family = family_named(name)
    for how, *arguments in steps:
        if how not in ("zero_inflated", "hurdle", "truncated", "censored", "fixed"):
            raise ValueError(f"a family cannot be {how}")
        family = (
            family.fixed(**arguments[0]) if how == "fixed" else getattr(family, how)(*arguments)
        )
    return family
