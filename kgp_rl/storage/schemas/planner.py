"""How `gp_mpc`'s model, and its state within an episode, are stored."""

from kgp_rl.storage.schemas.record import Record

RECORDS = {
    "controller_state": Record(
        "control.state:ControllerState",
        "plans belief std sent clone_memory reference share rest retreat readings anew "
        "waiting offset",
        clone_memory="logged_controller_memory",
        reference="fallback",
    ),
    "fitted_model": Record(
        "control.model:Model",
        "seen dynamics reward saturating endings repeat depth scales clone trust visited "
        "sparse stops",
        endings="terminations",
        clone="logged_controller",
    ),
    "record": Record(
        "control.fitting.memory:Record", "rows seen tuned endings", endings="terminations"
    ),
    "scales": Record(
        "control.model:Scales",
        "spread bounds best_reward usual_reward reward_spread samples least_known",
    ),
}
