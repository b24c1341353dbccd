"""How `gp_mpc`'s model, and its state within an episode, are stored."""

from kgp_rl.storage.schemas.record import Record

RECORDS = {
    "controller_state": Record(
        "control.state:ControllerState",
        "plans belief std sent clone_memory reference share rest retreat readings anew "
        "waiting offset lost_belief control_range stood ignored",
        sent="last_control",
        rest="first_control",
        anew="history_unknown",
        waiting="baseline_unstarted",
        clone_memory="logged_controller_memory",
        reference="fallback",
    ),
    "design": Record(
        "core.design:Design",
        "learner solver history repeat depth terminal_value sparse goal_hill fallback limits_bind "
        "guarded end_stops extrapolates history_in_episodes reasons",
    ),
    "designed_model": Record(
        "control.model:Model",
        "design seen dynamics reward saturating terminations scales logged_controller trust stops "
        "visited",
    ),
    "learned_value": Record(
        "control.terminal.value:LearnedValue",
        "centre scale anchors lengthscale coefficients offsets boxes stage_steps",
    ),
    "record": Record(
        "control.fitting.training_set:TrainingSet",
        "rows seen tuned endings",
        endings="terminations",
    ),
    "scales": Record(
        "control.model:Scales",
        "spread bounds best_reward usual_reward reward_spread samples least_known",
    ),
}
