"""Linear and Poisson regression, on simulated data."""

import numpy as np
import pandas as pd

import jaxlik as jl

rng = np.random.default_rng(4)
students = pd.DataFrame({"aptitude": rng.normal(60, 10, 14), "hours": rng.uniform(2, 12, 14)})
students["grade"] = 10 + 0.8 * students.aptitude + 1.5 * students.hours + rng.normal(0, 6, 14)

# Under normal errors, maximum likelihood is least squares. Its large-sample errors come from
# the information alone.
linear = jl.glm("grade ~ aptitude + hours").fit(students)
large_sample = linear.with_cov(small_sample=False)
print(large_sample)

# Fourteen rows are no large sample. The posterior under the prior 1/sigma^2 allows for the
# unknown sigma, and its intervals are the t intervals that a linear model has by default.
posterior = linear.posterior(draws=100_000)
print(posterior, linear.confint(), sep="\n\n")

# The draws answer questions that have no formula.
print("aptitude points that an hour is worth:", posterior.derive(lambda p: p.hours / p.aptitude))
newcomer = posterior.predictive({"aptitude": 65, "hours": 8}, n=4000)
print("chance of a grade over 70:", (newcomer.values > 70).mean())

visits = pd.DataFrame({"age": rng.uniform(2, 8, 60)})
visits["count"] = rng.poisson(np.exp(0.5 + 0.2 * visits.age))
poisson = jl.glm("count ~ age", "poisson").fit(visits)
print(poisson.rate_ratios())

# Under the canonical link the observed information has no response in it, so it equals the
# expected one. Under any other link they differ. Scoring steps by the expected one, and reaches
# the same estimate as Newton's method.
rooted = jl.glm("count ~ age", "poisson", link="sqrt").fit(visits, method="scoring")
for fit in poisson, rooted:
    print(pd.DataFrame({kind: fit.with_cov(kind).table().se for kind in ("observed", "expected")}))
