"""Writes reference.md from the docstrings of the public names. Run it after changing one."""

import inspect
import re
from pathlib import Path

import kgp_rl
from kgp_rl.agents.agent import Agent
from kgp_rl.agents.policy import Policy
from kgp_rl.model.dynamics_model import DynamicsModel

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = "`python docs/reference.py` makes this page. `help` shows each docstring in full."
RETURNED = {"agent": Agent, "policy": Policy, "model": DynamicsModel}


def entry(name, thing):
    call = ""
    if not (isinstance(thing, type) and issubclass(thing, Exception | int)):
        given = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
        call = str(inspect.Signature([p.replace(annotation=p.empty) for p in given]))
    text = inspect.getdoc(thing)
    if "Args:" in text:
        return f"\n### {name}\n\n```text\n{name}{call}\n\n{text}\n```"
    summary = " ".join(text.split("\n\n")[0].split())
    return f"- `{name}{call}`: {summary}"


def section(title, entries):
    """The names with only a summary come first, as a list."""
    return [f"\n## {title}\n", *sorted(entries, key=lambda text: text.startswith("\n"))]


def page():
    """A method is public if the rest of the manual shows it."""
    manual = "".join(one.read_text() for one in PAGE.parent.glob("*.md") if one != PAGE)
    parts = ["# The public names\n", INTRODUCTION]
    parts += section("In `kgp_rl`", [entry(name, getattr(kgp_rl, name)) for name in kgp_rl.__all__])
    for owner, kind in RETURNED.items():
        shown = [
            entry(f"{owner}.{name}", method)
            for name, method in vars(kind).items()
            if re.search(rf"\b{owner}\.{name}\(|`{name}[`(]", manual)
            and name not in kgp_rl.__all__
            and inspect.isfunction(method)
            and method.__doc__
        ]
        parts += section(f"Methods of the {owner}", shown)
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
