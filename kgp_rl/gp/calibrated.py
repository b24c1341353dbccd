"""A stage's GP, whose posterior for BoTorch is in the unit of its targets."""

from typing import Any

import torch
from torch import Tensor

from kgp_rl.gp.posterior import chunks
from kgp_rl.gp.stage_gp import InducingGP, StageGP


class CalibratedGP(StageGP):
    """The papers' kernel has unit variance, whatever the unit of the rewards.

    A factor on both the kernel and the ridge leaves the mean as it is. So `gp(x)` keeps the papers'
    std, and `posterior` multiplies the variance by the factor that the targets make most likely.
    """

    usual_variance = 1.0
    """The factor before there are data. It counts as much as one target."""
    _fixed_factor: float | None = None
    _calibration: tuple[Any, Tensor, float] | None = None
    """The fingerprint and the targets for which the factor was found, and the factor."""

    @torch.no_grad()
    def variance_factor(self) -> float:
        if self._fixed_factor or self.train_inputs is None:
            return self._fixed_factor or self.usual_variance
        inputs = self.train_inputs[0]
        residual = self.train_targets - self.mean_module(inputs)
        fingerprint = self._fingerprint(inputs)
        known = self._calibration
        if not (known and known[0] == fingerprint and torch.equal(known[1], residual)):
            squares = self.usual_variance + self._whitened_squares(inputs, residual)
            known = self._calibration = fingerprint, residual, squares / (len(inputs) + 1)
        return known[2]

    def get_fantasy_model(
        self, inputs: Tensor, targets: Tensor, noise: Tensor | None = None, **_: Any
    ) -> Any:
        """Imagined targets do not change the factor."""
        model = super().get_fantasy_model(inputs, targets, noise)
        if isinstance(model, CalibratedGP):
            model._fixed_factor = self.variance_factor()
        return model

    def _whitened_squares(self, inputs: Tensor, residual: Tensor) -> float:
        """y' (K + ridge I)^-1 y, which is y' (y - the mean at the inputs) / ridge."""
        factor = self._current(inputs)
        weights = self._weights(factor, inputs, residual)
        mean = torch.cat([weights @ factor.columns(inputs[rows]) for rows in chunks(len(inputs))])
        return max((residual @ (residual - mean)).item(), 0.0) / self.likelihood.noise.item()


class CalibratedInducingGP(CalibratedGP, InducingGP):
    """The same on inducing points."""
