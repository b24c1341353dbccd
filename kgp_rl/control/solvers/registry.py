"""The solvers, by the names that `agent.solver` takes."""

from kgp_rl.control.solvers.base import Solver
from kgp_rl.control.solvers.ilqr import Ilqr
from kgp_rl.control.solvers.sqp import Sqp

SOLVERS: dict[str, type[Solver]] = {
    "sqp": Sqp,
    "ilqr": Ilqr,
}


def is_local(name: str | None) -> bool:
    """Whether a solver is named, and is `Solver.local`."""
    return name is not None and SOLVERS[name].local


def takes_discrete_actions(name: str) -> bool:
    """Whether that solver is a `DiscreteSolver`."""
    return hasattr(SOLVERS[name], "first_values")
