"""How the solvers' warm starts are stored."""

from kgp_rl.storage.schemas.record import Record

RECORDS = {
    "trajectory": Record("control.solvers.sqp:Trajectory", "path codes", codes="controls"),
    "warm_start": Record(
        "control.solvers.plans:Plans",
        "path codes gains metrics later damping barriers ages best settled wait interval restarts",
        codes="controls",
    ),
}
