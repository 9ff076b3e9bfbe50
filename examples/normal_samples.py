"""Normal samples: hours of extra sleep that ten patients had under each of two drugs.

The data are Cushny and Peebles' (1905), as Student (1908) gave them.
"""

import jax.numpy as jnp
import pandas as pd

import jaxlik as jl

sleep = pd.DataFrame(
    {
        "first": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
        "second": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    }
)

# One sample. The estimates are its mean, and its standard deviation with the divisor n.
# A normal model has t intervals by default. These are the ones that large-sample theory gives.
one = jl.glm("second ~ 1").fit(sleep).with_cov(small_sample=False)
print(one)

# A Wald interval depends on the scale that it is built on. With ten values, the variance's
# reaches almost to zero. The logarithm's is better, and the profile's is the same on every scale.
variance = one.derive(lambda p: p.sigma**2)
log_sigma = one.derive(lambda p: jnp.log(p.sigma))
print("variance:", variance)
print("log sigma:", log_sigma)
print("variance, by profile:", variance.confint(method="profile"))

# Two samples, taken here as if they came from different patients. The slope is their difference.
long = sleep.melt(var_name="drug", value_name="hours")
equal = jl.glm("hours ~ drug").fit(long)
unequal = jl.glm("hours ~ drug", formulas={"sigma": "~ drug"}).fit(long)
same_spread = jl.lr_test(equal, unequal)
large_sample = equal.with_cov(small_sample=False)
print(large_sample, unequal, same_spread, sep="\n\n")

# The large-sample interval is too short. The default one is Student's.
student = equal.confint("drug[T.second]")
print(student)

# Each patient in fact had both drugs. A bivariate normal knows that, and halves the error.
paired = jl.mvnormal(["first", "second"]).fit(sleep)
gain = paired.derive(lambda p: p.mean[1] - p.mean[0])
print(paired, f"gain: {gain}", sep="\n")
