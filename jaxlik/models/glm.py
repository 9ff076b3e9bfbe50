"""Regression with a family: checks the arguments, and builds a `Model` from them."""

from collections.abc import Mapping

from jaxlik.data.formula import response_of, split, split_random
from jaxlik.data.names import as_expression
from jaxlik.errors import ModelError, unknown
from jaxlik.families import Family
from jaxlik.families.catalogue import family_named
from jaxlik.families.family import CATEGORICAL
from jaxlik.model import Model
from jaxlik.models.categorical import CategoricalRegression
from jaxlik.models.mixed import MixedOrderedRegression, MixedRegression
from jaxlik.models.observation import Observation
from jaxlik.models.regression import FIRTH_FAMILIES, Regression, checked_trials


def glm(
    formula: str,
    family: str | Family = "normal",
    *,
    link: str | None = None,
    formulas: Mapping[str, str] | None = None,
    offset: str | None = None,
    trials: str | int | None = None,
    event: str | None = None,
    entry: str | None = None,
    upper: str | None = None,
    left: float | str | None = None,
    right: float | str | None = None,
    firth: bool = False,
    quadrature: int | None = None,
    reml: bool = False,
) -> Model:
    """A regression model. Text in the options is a column's name, or an expression.

    Args:
        formula: Such as `"y ~ x + C(g)"`. The response may be transformed, as in `log(y)`.
            A term such as `(1 + x | g)` adds random effects.
        family: The name of one in `jl.families`, or a `Family`.
        link: For the main parameter, in place of the family's default.
        formulas: Predictors for other parameters, such as `{"sigma": "~ z"}`.
        offset: Is added to the main predictor.
        trials: The trials that a binomial response counts in.
        event: True where the response was seen, and false where it is right-censored.
        entry: Where observation began: the response is known to be above it.
        upper: Makes the response an interval's lower end. An end that is missing is open.
        left: A response at or below it is censored there.
        right: A response at or above it is censored there.
        firth: Add Firth's penalty, which keeps estimates finite under separation.
        quadrature: Points for each random effect. 1 is Laplace; by default, enough.
        reml: Restricted likelihood, for a normal model with random effects.
    """
    law = (family if isinstance(family, Family) else family_named(family)).law
    observation = Observation.checked(event, entry, upper, left, right)
    main, *others = law.links
    categorical = law.recipe is not None and law.recipe[0] in CATEGORICAL
    if not isinstance(formulas, Mapping | None):
        raise ModelError("formulas= takes a dict, such as {'sigma': '~ z'}.")
    for name in set(formulas or ()) - set(() if categorical else others):
        raise ModelError(
            unknown(
                f"other parameter of the {law.name} family called",
                name,
                () if categorical else others,
            )
        )
    if categorical and observation != Observation():
        raise ModelError(f"The levels of the {law.name} family cannot be censored or truncated.")
    if firth and (law.recipe not in FIRTH_FAMILIES or observation != Observation()):
        raise ModelError(
            "Firth's penalty is for the plain binomial and Poisson families. For another, write "
            "the density with jl.Model and give it a penalty=."
        )
    arguments = (
        formula,
        law,
        link or ("logit" if categorical else law.links[main]),
        dict(formulas or {}),
        offset,
        checked_trials(law, as_expression(trials)),
        observation,
        bool(firth),
    )
    if not split_random(split(formula)[1] if response_of(formula) else "")[1]:
        if quadrature is not None or reml:
            raise ModelError("quadrature= and reml= go with a random term, such as (1 | g).")
        return Model._of(
            (CategoricalRegression if categorical else Regression)(*arguments).definition()
        )
    if firth or law.root == "multinomial":
        raise ModelError("Random effects do not go with Firth's penalty or the multinomial family.")
    kind = MixedOrderedRegression if categorical else MixedRegression
    return Model._of(kind(*arguments, quadrature=quadrature, reml=bool(reml)).definition())
