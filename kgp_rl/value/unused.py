"""The options of a value learner that could have no effect, given its other options and its task.

An option counts only if it differs from its default. Switching off what the task or another option
has already switched off does not count, since the run is then just what its options say.
"""

from collections.abc import Iterator

from gpytorch.kernels import Kernel

from kgp_rl.gp.betas import Cme, Scaled, Spectral, describe_schedule
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.utils.options import Unused, changed_options, is_within
from kgp_rl.value.config import Parts
from kgp_rl.value.setup import Setup
from kgp_rl.value.tuning import what_to_learn

USED_BY_RANDOM = ("agent.action_grid", "agent.repeat")
RADIUS = ("agent.projection.radius", "agent.projection.grow_radius")
OF_THE_QCQP = ("agent.projection.solver", "agent.projection.weights")


def unused_options(setup: Setup, kernel_is_named: bool) -> list[Unused]:
    """A kernel that the user has named counts even if it is the default."""
    changed = _changed(setup)
    if kernel_is_named:
        changed.append("kernel.name")
    rules = [*_of_the_task(setup)]
    if setup.parts.surrogate is None:
        reason = "random learns nothing"
        rules += [Unused(key, reason) for key in changed if key not in USED_BY_RANDOM]
    else:
        rules += _of_the_agent(setup)
        rules += _of_the_kernels(setup)
        rules += _of_the_value_step(setup)
        rules += _of_the_regression(setup)
        rules += _of_the_stages(setup)
    unused: dict[str, Unused] = {}
    for key in changed:
        for rule in rules:
            if is_within(key, rule.key):
                unused.setdefault(key, rule._replace(key=key))
    return list(unused.values())


def _changed(setup: Setup) -> list[str]:
    """Another schedule, a value kernel and a kernel of the user's own each count as a whole."""
    changed = [key for key in changed_options(setup.config, "agent.") if key != "agent.name"]
    if isinstance(setup.kernel, Kernel):
        changed.append("kernel")
    else:
        changed += changed_options(setup.kernel, "kernel.", KernelConfig(setup.parts.kernel))
    if setup.value_kernel is not None:
        changed.append("value_kernel")
    if setup.beta != Scaled():
        changed.append("beta")
    if setup.parts.bonus and describe_schedule(setup.beta):
        changed += changed_options(setup.beta, "beta.")
    if setup.on_anchors and isinstance(setup.value_kernel, KernelConfig):
        changed += changed_options(setup.value_kernel, "value_kernel.")
    return changed


def _defining_kernel(setup: Setup) -> str | None:
    """The kernel that makes this agent what it is, if there is one."""
    kernel = setup.parts.kernel
    return None if kernel == Parts._field_defaults["kernel"] else kernel


def _of_the_task(setup: Setup) -> Iterator[Unused]:
    if setup.task.actions.discrete:
        yield Unused("agent.action_grid", "the actions are discrete", "env")


def _of_the_agent(setup: Setup) -> Iterator[Unused]:
    name = setup.config.name
    parts = setup.parts
    if parts.bonus:
        yield Unused("agent.epsilon", f"{name} explores by its bonus")
    else:
        yield Unused("beta", f"{name} has no bonus")
    if parts.surrogate == "network":
        for key in ("model", "max_points", "action_sharing", "refresh"):
            yield Unused(f"agent.{key}", f"{name} has a network in the place of the GP")
        if isinstance(setup.kernel, Kernel):
            yield Unused("kernel", f"{name} has a network in the place of a kernel")
        yield Unused("kernel.name", f"{name} has a network in the place of a kernel")
    else:
        yield Unused("agent.network", f"{name} has no network")
    if _defining_kernel(setup):
        reason = f"{name} is kovi with the {parts.kernel} kernel"
        if isinstance(setup.kernel, Kernel):
            yield Unused("kernel", reason)
        elif setup.kernel.name != parts.kernel:
            yield Unused("kernel.name", reason)
    has_no_smooth_gp = parts.surrogate == "network" or parts.kernel == "delta"
    if has_no_smooth_gp and not setup.on_anchors:
        yield Unused("agent.learn_hyperparameters", f"{name} has no hyperparameter to learn")
    if parts.kernel == "delta":
        yield Unused("agent.action_sharing", f"the actions of {name} share no data")


def _of_the_kernels(setup: Setup) -> Iterator[Unused]:
    for group, kernel in zip(("kernel", "value_kernel"), setup.kernels, strict=False):
        if isinstance(kernel, Kernel):
            continue
        if setup.categorical.all():
            reason = "states that are all categories get the delta kernel"
            yield Unused(f"{group}.lengthscale", reason, "env")
            if kernel.name not in ("delta", _defining_kernel(setup)):
                yield Unused(f"{group}.name", reason, "env")
        if kernel.name == "delta":
            yield Unused(f"{group}.lengthscale", "the delta kernel has no length-scale", group)
        if kernel.name != "polynomial":
            yield Unused(f"{group}.degree", "only the polynomial kernel has one", group)
        if kernel.name != "ntk":
            yield Unused(f"{group}.activation", "only the ntk kernel has one", group)
    if not any(isinstance(kernel, Kernel) for kernel in setup.kernels):
        yield Unused("agent.rescale_kernel", "it is for a kernel of your own", "kernel")


def _of_the_value_step(setup: Setup) -> Iterator[Unused]:
    config = setup.config
    step = config.value_step or setup.parts.value_step
    is_own = callable(step)
    keys = []
    if not setup.on_anchors:
        keys += ["value_kernel", "agent.projection.anchors", "agent.projection.max_anchors"]
    elif setup.parts.surrogate == "gp":
        keys.append("agent.textbook")
    if not setup.projects:
        keys += OF_THE_QCQP
        may_read_radius = isinstance(setup.beta, Cme) or not describe_schedule(setup.beta)
        if not (setup.parts.bonus and may_read_radius):
            keys += RADIUS
    if step != "project":
        keys.append("agent.projection.optimistic")
    if step != "ridge":
        keys.append("agent.value_ridge")
    reason = f"the value step is {'your own' if is_own else step}"
    return (Unused(key, reason, "agent.value_step beta") for key in keys)


def _of_the_regression(setup: Setup) -> Iterator[Unused]:
    config = setup.config
    if config.reward != "separate":
        for key in ("agent.reward_ridge", "beta.reward_norm", "beta.reward_noise"):
            yield Unused(key, "it is for agent.reward=separate", "agent.reward")
    if config.learn_hyperparameters and not any(what_to_learn(setup)):
        yield Unused("agent.learn_hyperparameters", "a table has no hyperparameter", "env kernel")
    if setup.categorical_states and config.action_sharing:
        yield Unused(
            "agent.action_sharing", "actions share no data between categories", "env kernel"
        )
    # It also limits the decisions that are refreshed between two plans.
    refreshes = config.refresh and config.pooled and setup.surrogate == "kernel"
    if setup.surrogate == "table" or (config.model != "auto" and not refreshes):
        yield Unused("agent.max_points", "this GP is always exact", "env kernel agent.model")


def _of_the_stages(setup: Setup) -> Iterator[Unused]:
    config = setup.config
    if isinstance(setup.beta, Spectral) and setup.beta.decay != "polynomial":
        yield Unused("beta.tau", "it is for beta.decay=polynomial", "beta.decay")
    if setup.stationary:
        return
    reason = "it needs continuous states, pooled stages and a reward that is learned"
    causes = "env agent.pooled agent.reward"
    if config.impatience:
        yield Unused("agent.impatience", reason, causes)
    if config.lookahead and not setup.task.endless:
        yield Unused("agent.lookahead", reason, causes)
