"""Special functions whose first and second derivatives stay right, far into the tails.

A function named `log_..._tails` returns `log F(x)` and `log(1 - F(x))`, which share their cost.
"""

from jaxlik.special.elementary import (
    Pair,
    expm1_ratio,
    log1mexp,
    log1p_ratio,
    log_difference,
    log_sum,
)
from jaxlik.special.gamma import log_beta, log_rising_ratio, stirling_error
from jaxlik.special.incomplete import log_beta_tails, log_gamma_tails, log_t_tails
from jaxlik.special.tails import (
    log_cauchy_tails,
    log_gumbel_tails,
    log_logistic_tails,
    log_normal_tails,
    logistic,
)

__all__ = [
    "Pair",
    "expm1_ratio",
    "log1mexp",
    "log1p_ratio",
    "log_beta",
    "log_beta_tails",
    "log_cauchy_tails",
    "log_difference",
    "log_gamma_tails",
    "log_gumbel_tails",
    "log_logistic_tails",
    "log_normal_tails",
    "log_rising_ratio",
    "log_sum",
    "log_t_tails",
    "logistic",
    "stirling_error",
]
