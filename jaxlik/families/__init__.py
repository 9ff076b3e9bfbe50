"""Built-in families. Each is a `Family` that uses only what a user's own could."""

from jaxlik.families.continuous import normal
from jaxlik.families.counts import binomial, poisson
from jaxlik.families.family import Family

gaussian = normal

BY_NAME = {"normal": normal, "gaussian": normal, "binomial": binomial, "poisson": poisson}

__all__ = ["Family", "binomial", "gaussian", "normal", "poisson"]
