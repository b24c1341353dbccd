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
        "control.safety.fault_detector:Readings",
        "last change repeats owed actions extremes jumped wild stuck",
        owed="innovation_sum",
        jumped="surprising",
        wild="outlying",
    ),
    "trust": Record(
        "control.safety.trust:Trust",
        "error doubts enough tried dead_times",
        doubts="response_errors",
    ),
}
