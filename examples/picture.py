"""Draws the README's picture, and saves it if it is given a path."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import jaxlik as jl

data = pd.read_csv(Path(__file__).parent / "data" / "programmers.csv")
fit = jl.glm("success ~ months", "binomial").fit(data)

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
fit.plot_fit("months", ax=left).set_title("The fit, with its 95% band")
fit.profile(lambda p: -p.Intercept / p.months).plot(ax=right)
right.set(title="Months for an even chance, by profile", xlabel="months")

if __name__ == "__main__":
    figure.savefig(sys.argv[1], dpi=90) if sys.argv[1:] else plt.show()
