"""What stands for the objective in a fit that was loaded, and so has no data."""

from typing import Any, NoReturn

from jaxlik.data.rows import Absent
from jaxlik.errors import ModelError
from jaxlik.estimation.definition import LatentValues
from jaxlik.estimation.problem import Problem
from jaxlik.estimation.target import Target
from jaxlik.storage.probes import require_same_functions

NO_DATA = Absent(
    "This needs the data, which a saved fit does not hold. Refit with "
    "model.fit(data, start=fit.params) or, to predict, pass new data."
)


class Detached(Target):
    def __init__(self, problem: Problem, has_functions: bool, content: dict[str, Any]) -> None:
        self.problem = problem
        self.has_functions = has_functions
        self.content = content  # of the file

    def latent(self, theta: Any) -> LatentValues:
        return LatentValues(*self.content["latent"])

    def __getattr__(self, name: str) -> NoReturn:
        NO_DATA.refuse()

    def verify(self) -> NoReturn:
        NO_DATA.refuse()

    def verify_functions(self) -> None:
        if not self.has_functions:
            raise ModelError(
                "This needs your own functions, which a file does not hold. Use jl.load(path, "
                "model=model)."
            )
        if reason := self.content.get("cannot_predict"):
            raise ModelError(f"{reason}.")
        self.match_functions()

    def match_functions(self) -> None:
        if probes := self.content["probes"]:
            require_same_functions(self.problem, self.content["estimate"]["theta"], probes)
