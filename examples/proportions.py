"""A binomial proportion, and the multinomial of Mendel's (1866) peas."""

import jax.numpy as jnp
import numpy as np

import jaxlik as jl


# Three successes in twenty trials, made up. Terms without a parameter can be left out.
def binomial(p, d):
    return d.successes * jnp.log(p.chance) + d.failures * jnp.log1p(-p.chance)


few = jl.Model(binomial, {"chance": jl.bounded(0.5, 0, 1)}).fit({"successes": 3, "failures": 17})
print(few.table())

# The two tests agree in large samples only. Wald's takes the curvature at the estimate for that
# all the way to the null, and here overstates the evidence.
wald, ratio = (few.test({"chance": 0.5}, method) for method in ("wald", "lr"))
print(wald, ratio, sep="\n")

# So small a sample is better summed up by its posterior. A uniform prior makes it Beta(4, 18).
posterior = few.posterior(lambda p: 0.0)
print(posterior)

# Round and yellow, wrinkled and yellow, round and green, wrinkled and green.
peas = {"kind": [0, 1, 2, 3], "count": [315, 101, 108, 32]}
multinomial = jl.Model(lambda p, d: jnp.log(p.share[d.kind]), {"share": jl.simplex([0.25] * 4)})
shares = multinomial.fit(peas, weights="count")
mendel = shares.test(lambda p: p.share - np.array([9, 3, 3, 1]) / 16, method="lr")
print(shares.table(), mendel, sep="\n")
