"""Does experience help a programmer finish a hard task? One model, written two ways.

The 25 programmers are from Kutner et al., Applied Linear Statistical Models.
"""

from pathlib import Path

import jax
import pandas as pd

import jaxlik as jl

data = pd.read_csv(Path(__file__).parent / "data" / "programmers.csv")


def logistic(p, d):
    log_odds = p.intercept + p.slope * d.months
    return d.success * log_odds - jax.nn.softplus(log_odds)


by_hand = jl.Model(logistic, {"intercept": 0.0, "slope": 0.0}).fit(data)
print(by_hand, end="\n\n")
print(by_hand.test({"intercept": 0.0}))
print(by_hand.test({"slope": 0.0}))
print(by_hand.test({"slope": 0.0}, method="lr"))
print("Months for an even chance:", by_hand.derive(lambda p: -p.intercept / p.slope), end="\n\n")

built_in = jl.glm("success ~ months", family="binomial").fit(data)
print(built_in, end="\n\n")
print("Odds ratio for one month", built_in.odds_ratios(), sep="\n")
print("Odds ratio for six months", built_in.odds_ratios(per={"months": 6}), sep="\n")
