"""Writes reference.md from the docstrings of the public names. Run it after changing one."""

import inspect
import re
from pathlib import Path

import kgp_rl
from kgp_rl.agents.agent import Agent
from kgp_rl.agents.policy import Policy
from kgp_rl.core.design import Design
from kgp_rl.model.dynamics_model import DynamicsModel

PAGE = Path(__file__).with_suffix(".md")
RETURNED = {"agent": Agent, "policy": Policy, "model": DynamicsModel}


def entry(name, thing):
    call = ""
    if not (isinstance(thing, type) and issubclass(thing, Exception | int)):
        given = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
        call = str(inspect.Signature([p.replace(annotation=p.empty) for p in given]))
    return f"### {name}\n\n```text\n{name}{call}\n\n{inspect.getdoc(thing)}\n```\n"


def page():
    """A method is public if the rest of the manual shows it."""
    manual = "".join(one.read_text() for one in PAGE.parent.glob("*.md") if one != PAGE)
    parts = ["# The public names\n\n`python docs/reference.py` makes this page from docstrings.\n"]
    parts += ["## In `kgp_rl`\n", *(entry(name, getattr(kgp_rl, name)) for name in kgp_rl.__all__)]
    parts.append(f"### agent.design and policy.design\n\n```text\n{inspect.getdoc(Design)}\n```\n")
    parts.append("## Methods of an agent, a policy and a model\n")
    for owner, kind in RETURNED.items():
        for name, method in vars(kind).items():
            shown = re.search(rf"\b{owner}\.{name}\(|`{name}[`(]", manual)
            if (
                shown
                and name not in kgp_rl.__all__
                and inspect.isfunction(method)
                and method.__doc__
            ):
                parts.append(entry(f"{owner}.{name}", method))
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
