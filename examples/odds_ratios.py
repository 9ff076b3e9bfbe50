"""Odds ratios in an observational study. The cohort is simulated, and shows nothing about lead."""

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxlik as jl

rng, size = np.random.default_rng(3), 1500
cohort = pd.DataFrame(
    {
        "age": rng.normal(65, 7, size),
        "bmi": rng.normal(27, 4, size),
        "family": rng.random(size) < 0.25,
        "sodium": rng.normal(3700, 900, size),
        "smoker": rng.random(size) < 0.3,
    }
)
# Lead builds up with age, and age raises blood pressure by itself: it is a confounder.
cohort["lead"] = rng.gamma(6, np.exp(0.035 * (cohort.age - 65)) * 3.5)
log_odds = -8.5 + 0.07 * cohort.age + 0.09 * cohort.bmi + 0.85 * cohort.family + 0.02 * cohort.lead
cohort["hypertensive"] = rng.random(size) < expit(log_odds)

# The ratio for one unit is near 1 however much lead matters, so ask for a realistic increment.
crude = jl.glm("hypertensive ~ lead", "binomial").fit(cohort)
adjusted = jl.glm("hypertensive ~ .", "binomial").fit(cohort)
for fit in crude, adjusted:
    print(fit.odds_ratios(per={"lead": 20}).loc[["lead"]])

# Drop the weakest term while it fails an LR test. The intervals ignore that search.
final = jl.backward(adjusted, alpha=0.05)
print(final.path, final, sep="\n\n")

# With a logarithm, an increment is a multiple: here, a doubling.
logged = jl.glm("hypertensive ~ log(lead) + age", "binomial").fit(cohort)
print(logged.odds_ratios(per={"log(lead)": np.log(2), "age": 10}))

# In bands, each is compared with a reference. Choosing another needs no new fit.
cohort["band"] = pd.cut(cohort.lead, [0, 15, 25, np.inf], labels=["low", "middle", "high"])
banded = jl.glm("hypertensive ~ band", "binomial")
bands = banded.fit(cohort)
print(bands.odds_ratios(), bands.odds_ratios(reference={"band": "high"}), sep="\n")

# The same ratios within strata, from one call.
strata = banded.fit_many(cohort, by="family")
print(pd.concat({key: strata.loc[key].odds_ratios() for key in strata.keys}, names=["family"]))

# Odds are not chances. For a common outcome, the ratio of the chances is nearer to 1.
chances = bands.predict({"band": ["low", "high"]}).estimate
print("high against low, as a ratio of chances:", chances[1] / chances[0])
