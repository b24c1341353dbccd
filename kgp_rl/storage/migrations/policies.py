"""Policies, from each format to the next."""

import re

import torch

from kgp_rl.core.design import Design
from kgp_rl.storage.migrations.tasks import default_names, outline_of_task
from kgp_rl.storage.schemas import pack
from kgp_rl.storage.versions import Content, Steps


def _from_format_1(saved: Content) -> Content:
    """Format 1 has no history, and holds the controller's entries among the policy's own."""
    own = ("format_version", "kind", "observation_space", "action_space", "horizon", "seed")
    return {key: saved[key] for key in own} | {
        "repeat": saved["repeat"],
        "history": 0,
        "move_penalty": 0.0,
        "controller": "greedy" if saved["heads"] else "uniform",
        "saved": {key: value for key, value in saved.items() if key not in own},
    }


def _from_format_2(saved: Content) -> Content:
    """Format 2 has no discount."""
    return saved | {"discount": 1.0}


def _from_format_5(saved: Content) -> Content:
    """Declarations and the data's origin came during format 5, so only its later files have them.

    A table from format 2 kept its shape until now, even if a later release saved it again.
    Earlier files may also leave out masks and a known reward.
    """
    if greedy := _greedy_controller(saved):
        greedy.setdefault("reward", {})
        greedy.setdefault("masks", {})
        for head in greedy["heads"]:
            if head["type"] == "table":
                _add_places(head)
    defaults: Content = {
        "tracking": None,
        "declarations": {"exogenous": [], "limits": {}, "rates": None, "deadline": None},
        "origin": {"ranges": None, "names": default_names(saved), "seconds": None},
    }
    return _planner_from_format_5(defaults | saved)


def _planner_from_format_5(saved: Content) -> Content:
    """Format 5 has no design, and no terminal value: the controller learns that as it is built."""
    kind = saved["controller"]
    if kind not in ("mpc", "mpc_with_q", "guided_mpc"):
        return _with_design(saved, _model_free_design(saved))
    from kgp_rl.storage.migrations import planner

    mpc = saved["saved"]
    task = outline_of_task(
        saved,
        history=saved["history"],
        functions=mpc["needs"],
        tracking=saved["tracking"],
        declarations=saved["declarations"],
    )
    mpc["model"] = planner.upgraded_model(mpc["model"], task, guided=kind == "guided_mpc")
    mpc["terminal_value"] = None
    if kind == "guided_mpc":  # its plans ended in that Q's value
        saved["controller"] = "mpc_with_q"
    design = planner.design_of(mpc["model"], task)
    mpc["first_design"] = pack(design)
    return _with_design(saved, design)


def _model_free_design(saved: Content) -> Design:
    """The file names the kind of its controller, but not the learner that made it."""
    names = {"greedy": "a value learner", "uniform": "random"}
    kind: str = saved["controller"]
    return Design.model_free(names.get(kind, kind), saved["history"], saved["repeat"])


def _with_design(saved: Content, design: Design) -> Content:
    return saved | {"origin": saved["origin"] | {"design": pack(design)}}


def _greedy_controller(saved: Content) -> Content | None:
    """The content of the policy's controller that is greedy on Q, if it has one."""
    if saved["controller"] in ("mpc_with_q", "guided_mpc"):
        return saved["saved"]["value"]
    return saved["saved"] if saved["controller"] == "greedy" else None


def _add_places(table: Content, prefix: str = "") -> None:
    """Weights (stages, states, actions) become (stages, cells), with each cell's place in them."""
    if f"{prefix}places" not in table:
        weights = table[f"{prefix}weights"]
        cells = torch.arange(weights[0].numel(), device=weights.device)
        table[f"{prefix}places"] = cells.reshape(weights.shape[1:])
        table[f"{prefix}weights"] = weights.flatten(1)


def upgrade_state_dict(state: Content, prefix: str) -> None:
    """Bring the entries of a policy in a torch `state_dict` to today's format, in place.

    The extra state is the policy's file, which is upgraded as it is read. Formats 1 and 2 had none.
    """
    state.setdefault(f"{prefix}_extra_state", None)
    of_a_table = re.compile(re.escape(prefix) + r"controller\.heads\.\d+\.stds")
    for key in list(state):
        if of_a_table.fullmatch(key):
            _add_places(state, key.removesuffix("stds"))


STEPS: Steps = {1: _from_format_1, 2: _from_format_2, 5: _from_format_5}
