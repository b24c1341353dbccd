"""Which parts of a plant do not affect each other, so that the model can say so exactly.

A fit leaves an effect of the size of its noise between any two signals. A plan would lean on that
with all its power, to keep a limit that it cannot keep or to help a loop whose units are larger.

A *source* is an output or an action. Arrays over the sources have the outputs first.
"""

from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Indices, Mask
from kgp_rl.model.constants import OUTLIER_Z
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.plant import Plant
from kgp_rl.model.regression import Hyperparameters
from kgp_rl.model.selection import refit_plant
from kgp_rl.model.subsets import evenly

ROWS = 64
"""The inputs at which the effects are measured, which bounds the cost."""
SMALL = 0.1
"""An effect may be noise if its rms is under the noise's std plus this share of the usual change,
and under OUTLIER_Z of its own posterior stds."""


def decoupled(fitter: Fitter, plant: Plant, controlled: Indices) -> Plant:
    """The plant, refitted without each effect for which there is no chain of real ones.

    It stays as it is if every action reaches every output.

    A `controlled` output that no action seems to reach keeps all its effects, and so does an action
    that seems to reach none: only by using those can an agent learn them. The recipe stays whole,
    so that the next fit judges anew.
    """
    outputs = plant.window.encoding.size
    links = _real_links(plant)
    is_unreached = _reach(links)[outputs:].sum(0) == 0
    links[:, controlled] |= is_unreached[controlled]
    links[outputs:] |= ~links[outputs:].any(1, keepdims=True)
    reach = _reach(links)
    if reach[outputs:].all():
        return plant
    parts = [_without(hyper, ~reach, _sources(plant)) for hyper in plant.recipe.parts]
    fitted = refit_plant(fitter, replace(plant, recipe=replace(plant.recipe, parts=parts)))
    # Effects that are each too uncertain to count may still matter together.
    differences = fitted.predict(plant.sample) - plant.predict(plant.sample)
    is_alike = (differences.std(0) <= plant.regression.noise_stds).all()
    return replace(fitted, recipe=plant.recipe) if is_alike else plant


def loops(plant: Plant) -> Indices:
    """For each source, the first source of the independent part of the plant that it is in."""
    _, slopes = plant.predict_with_slopes(plant.sample[:: len(plant.sample) // ROWS + 1])
    graph = _square(_sources(plant) @ slopes.any(0).T)
    return _chains(graph | graph.T).argmax(0)


def _sources(plant: Plant) -> Mask:
    """(sources, inputs): the columns of the model's input that hold each source, at any lag."""
    window = plant.window
    outputs = window.encoding.size
    owners = np.full(window.width + window.controls, -1)
    owners[window.observations[:, : window.sensors]] = window.encoding.owners
    owners[window.past_actions] = outputs + np.arange(window.actions)
    owners[window.width :] = outputs + np.arange(window.actions)
    return owners == np.arange(outputs + window.actions)[:, None]


def _real_links(plant: Plant) -> Mask:
    """(sources, outputs): whether an output's change differs if a source stands at its mean."""
    regression = plant.regression
    inputs = regression.hyper.inputs
    x = plant.sample[evenly(len(plant.sample), ROWS)]
    changes = regression(x)
    z = inputs(x)
    sources = _sources(plant)
    small = regression.noise_stds + SMALL * plant.usual_changes
    links = np.ones((len(sources), len(regression.outputs)), bool)
    for source, columns in enumerate(sources):
        still = np.where(columns, inputs.centre, x)
        effects = np.square(changes - regression(still)).mean(0)
        for j in np.flatnonzero(effects < np.square(small)):
            output = regression.outputs[j]
            features = output.basis(z) - output.basis(inputs(still))
            variance = np.square(output.std_unit * features @ output.uncertainty).sum(1).mean()
            links[source, j] = effects[j] > OUTLIER_Z**2 * variance
    return links


def _reach(links: Mask) -> Mask:
    """(sources, outputs): whether a chain of `links` leads there. An output reaches itself."""
    return _chains(_square(links))[:, : links.shape[1]]


def _chains(graph: Mask) -> Mask:
    """Whether a chain of any length leads from one node to another."""
    return np.linalg.matrix_power(graph | np.eye(len(graph), dtype=bool), len(graph))


def _square(links: Mask) -> Mask:
    """As a graph on the sources. No link leads to an action."""
    return links @ np.eye(links.shape[1], len(links), dtype=bool)


def _without(hyper: Hyperparameters, unreached: Mask, sources: Mask) -> Hyperparameters:
    """With each source's signals ruled out for the outputs that it leaves `unreached`."""
    inputs = hyper.inputs
    signals = sources @ (inputs.pulled_back(inputs.members) != 0)
    return hyper.without(unreached.T @ signals)
