"""How the parts that keep a controller safe are stored."""

from kgp_rl.storage.schemas.record import Record

RECORDS = {
    "clone": Record(
        "control.safety.logged_controller:LoggedController",
        "centre scale gains decays starts rest",
        starts="integral_start",
        rest="residual_gp",
    ),
    "readings": Record(
        "control.safety.monitor:Readings",
        "last change repeats owed jumped wild stuck misfits has_failed",
        owed="innovation_sum",
        jumped="surprising",
        wild="outlying",
    ),
    "trust": Record(
        "control.safety.trust:Trust",
        "error doubts enough tried dead_times knows_reward leash",
        doubts="response_errors",
    ),
}
