"""The stored model and episode state of `gp_mpc`, from formats 2 to 5.

Those formats have no design, and the earlier ones no trust. Today's algorithm makes both from the
stored model. That is why this module imports the planner, and is itself imported only when needed.
"""

from dataclasses import replace

from kgp_rl.control.config import MpcConfig
from kgp_rl.control.design import VALUE_STEPS, choose_design, first_design, has_declarations
from kgp_rl.control.safety.trust import assess, enough_steps
from kgp_rl.control.summary import RewardShape, Summary
from kgp_rl.core.design import Design
from kgp_rl.core.task import Task
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.storage.migrations.plant import plant_of_format_4, plant_of_format_5
from kgp_rl.storage.schemas import pack, unpack
from kgp_rl.storage.versions import Content

SCALES = "spread bounds best_reward usual_reward reward_spread samples least_known"
STRICTER = 2.5
"""A model without trust had its history chosen sparingly, so its responses are doubted more."""


def upgraded_state(state: Content) -> Content:
    """The warm start of formats 2 to 4 has more keys than today's, which are ignored."""
    plans = state["plans"]
    if plans and plans["type"] == "plans":
        plans = plans | {"type": "warm_start"}
    return state | {"type": "controller_state", "plans": plans}


def upgraded_model(model: Content | None, task: Task, *, guided: bool) -> Content | None:
    """`guided` says that its plans ended in model-free KOVI-Proj's value, as format 4 had it."""
    if model is None:
        return None
    if model["type"] == "model":
        model = _with_plants(model)
    if model["type"] != "fitted_model":
        model = _with_scales_and_trust(model, task)
    model = {"visited": None, "sparse": False, "stops": None} | model
    dynamics = plant_of_format_5(model["dynamics"])
    plant = unpack(dynamics)
    has_value = guided or model["visited"] is not None
    design = _design(model, task, has_angles=len(plant.window.encoding.sines) > 0, value=has_value)
    visited = model["visited"]
    if visited is None and design.terminal_value == "learned":
        visited = pack(plant.sample[:, : plant.window.width])
    return model | {
        "type": "designed_model",
        "design": pack(design),
        "dynamics": dynamics,
        "terminations": model["endings"],
        "logged_controller": model["clone"],
        "visited": visited,
    }


def design_of(model: Content | None, task: Task) -> Design:
    """Of a policy with that upgraded model."""
    return unpack(model["design"]) if model else first_design(task, MpcConfig())


def _with_plants(model: Content) -> Content:
    """Formats 2 to 4 held bare regressions."""
    cautious = model["cautious"]
    return model | {
        "dynamics": plant_of_format_4(model["dynamics"], model["chart"]),
        "cautious": plant_of_format_4(cautious, model["chart"]) if cautious else None,
    }


def _with_scales_and_trust(model: Content, task: Task) -> Content:
    """In place of its trust, a guarded model held a `cautious` plant without input selection."""
    scales: Content = {"type": "scales"} | {key: model[key] for key in SCALES.split()}
    trust = None
    if model["cautious"]:
        plant = unpack(plant_of_format_5(model["dynamics"]))
        unselected = unpack(plant_of_format_5(model["cautious"]))
        normaliser = ActionNormaliser(task.actions)
        tried = normaliser.full_range
        enough = model["seen"] >= enough_steps(task)
        spread = unpack(scales["spread"])
        table = normaliser.table
        trust = assess(plant, unselected, spread, tried, enough=enough, table=table, pole=1.0)
        trust = replace(trust, response_errors=STRICTER * trust.response_errors)
    return model | {"scales": scales, "trust": pack(trust)}


def _design(model: Content, task: Task, *, has_angles: bool, value: bool) -> Design:
    """Today's choices, with the timing that the model was fitted for."""
    # These formats called rewards sparse also where only the actions cost and limits bind.
    sparse = model["sparse"] and (value or not has_declarations(task))
    summary = Summary(
        limits_in_reach=task.limited,
        steps=max(model["seen"], VALUE_STEPS) if value else 0,
        has_log=model["trust"] is not None,
        has_logged_controller=model["clone"] is not None,
        has_angles=has_angles,
        has_terminations=model["endings"] is not None,
        short_plans=value,
        rewards=RewardShape(sparse, sparse, model["saturating"]),
    )
    design = choose_design(task, MpcConfig(repeat=model["repeat"], depth=model["depth"]), summary)
    stored = dict.fromkeys(("learner", "repeat", "depth"), "An earlier release chose it.")
    if not value:
        stored["terminal_value"] = "An earlier release learned no value for it."
    return replace(design, reasons=design.reasons | stored)
