"""Built-in families. Each is a `Family`, and composes as a user's own does."""

from jaxlik.families.catalogue import BY_NAME
from jaxlik.families.family import Family

normal = BY_NAME["normal"]
gaussian = BY_NAME["gaussian"]
logistic = BY_NAME["logistic"]
student_t = BY_NAME["student_t"]
beta = BY_NAME["beta"]
exponential = BY_NAME["exponential"]
gamma = BY_NAME["gamma"]
inverse_gaussian = BY_NAME["inverse_gaussian"]
tweedie = BY_NAME["tweedie"]
weibull = BY_NAME["weibull"]
lognormal = BY_NAME["lognormal"]
loglogistic = BY_NAME["loglogistic"]
gev = BY_NAME["gev"]
generalized_pareto = BY_NAME["generalized_pareto"]
binomial = BY_NAME["binomial"]
beta_binomial = BY_NAME["beta_binomial"]
poisson = BY_NAME["poisson"]
negbin = BY_NAME["negbin"]
zip = BY_NAME["zip"]
zinb = BY_NAME["zinb"]
hurdle_poisson = BY_NAME["hurdle_poisson"]
hurdle_negbin = BY_NAME["hurdle_negbin"]
multinomial = BY_NAME["multinomial"]
ordered = BY_NAME["ordered"]

__all__ = ["Family"]
