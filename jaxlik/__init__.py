"""Maximum likelihood for any log-density. Importing jaxlik turns on JAX's float64."""

from jaxlik import families, special
from jaxlik.arrays import enable_float64
from jaxlik.comparison import backward, compare, lr_test
from jaxlik.errors import DataError, Error, FitWarning, ModelError
from jaxlik.families import Family
from jaxlik.fit import Fit
from jaxlik.fits import Fits
from jaxlik.kalman import StateSpace
from jaxlik.loading import load
from jaxlik.model import Model
from jaxlik.models.cox import cox
from jaxlik.models.glm import glm
from jaxlik.models.mixture import mixture
from jaxlik.models.multivariate import mvnormal
from jaxlik.models.series import arma, local_level
from jaxlik.parameters.specs import (
    bounded,
    covariance,
    fixed,
    linear,
    ordered,
    positive,
    random,
    simplex,
)
from jaxlik.parameters.views import logs
from jaxlik.streaming.streams import stream

enable_float64()

__all__ = [
    "DataError",
    "Error",
    "Family",
    "Fit",
    "FitWarning",
    "Fits",
    "Model",
    "ModelError",
    "StateSpace",
    "arma",
    "backward",
    "bounded",
    "compare",
    "covariance",
    "cox",
    "families",
    "fixed",
    "glm",
    "linear",
    "load",
    "local_level",
    "logs",
    "lr_test",
    "mixture",
    "mvnormal",
    "ordered",
    "positive",
    "random",
    "simplex",
    "special",
    "stream",
]
