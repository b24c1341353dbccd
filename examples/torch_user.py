"""A GP's mean, projected onto an RKHS ball and a box, with gradients back to the GP's data."""

import gpytorch
import torch

from kgp_rl import RKHSProjection, StageGP

torch.manual_seed(0)
x = torch.rand(40, 1, dtype=torch.float64) * 2 - 1
y = (2 * torch.sin(3 * x[:, 0])).requires_grad_()
gp = StageGP(gpytorch.kernels.MaternKernel(), ridge=0.01)
gp.append(x, y)

anchors = torch.linspace(-1, 1, 12, dtype=torch.float64)[:, None]
project = RKHSProjection(gpytorch.kernels.MaternKernel().requires_grad_(False), anchors, radius=2.0)
mean, std = gp.mean_std(anchors)
value = project(mean + std, lower=-1.0, upper=1.0)
value(anchors).square().sum().backward()

print(f"norm: {value.norm().item():.2f}")
print(f"largest value: {value.values.abs().max().item():.2f}")
print(f"largest gradient: {y.grad.abs().max().item():.2g}")
