"""The jobs that `interfaces.py` times. They use only public names, so any release runs them.

    python interface_jobs.py JOB SCALE

It prints the processor seconds of each call as JSON, and writes into the current folder. The input
grows with the scale, which is 1 or 10. A job whose name starts with `peer_` uses no kgp-rl.
"""

import json
import resource
import subprocess
import sys
import time
import warnings

import gpytorch
import gymnasium
import numpy as np
import pandas as pd
import torch

import kgp_rl

MOVE_PENALTY = 0.1
LIMIT = 1.5
RIDGE = 0.01
RADIUS = 3.0


def seconds(call, repeats=1):
    """The median over the calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return float(np.median(times))


def command(module, *words):
    """The seconds of a whole process."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    program = f"from kgp_rl.cli.{module} import main; main()"
    subprocess.run([sys.executable, "-c", program, *words], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run(scale):
    return {"kgp-rl": command("run", "env=gym", "env.id=FrozenLake-v1", f"episodes={40 * scale}")}


def sweep(scale):
    words = (
        "-m",
        "env=kernel_mdp",
        "seed=range(20)",
        f"episodes={10 * scale}",
        "hydra.sweep.dir=all",
    )
    return {
        "a sweep of 20 seeds": command("run", *words),
        "kgp-rl-report": command("report", "all"),
    }


class Loops:
    """Lags that leak into each other, each with an actuator, a noisy sensor and a set-point."""

    def __init__(self, count):
        self.count = count
        self.a = 0.85 * np.eye(count) + 0.04 * (np.eye(count, k=1) + np.eye(count, k=-1))
        self.b = 0.2 * np.eye(count)
        self.sensors = [f"y{j}" for j in range(count)]
        self.observations = [*self.sensors, *(f"r{j}" for j in range(count))]
        self.actions = [f"u{j}" for j in range(count)]

    def log(self, act, rows):
        rng = np.random.default_rng(7)
        wanted = rng.uniform(-1, 1, (rows // 30 + 1, self.count)).repeat(30, 0)
        state = np.zeros(self.count)
        table = []
        for step in range(rows):
            seen = np.r_[rng.normal(state, 0.01), wanted[step]]
            action = act(seen, step)
            table.append([*seen, *action])
            state = self.a @ state + self.b @ action
        return pd.DataFrame(table, columns=[*self.observations, *self.actions])

    def step_test(self, rows):
        levels = np.random.default_rng(8).uniform(-1, 1, (rows // 12 + 1, self.count))
        return self.log(lambda _, step: levels[step // 12], rows)

    def policy(self, log):
        agent = kgp_rl.make_agent(
            gymnasium.spaces.Box(-np.inf, np.inf, (2 * self.count,), np.float64),
            gymnasium.spaces.Box(-1, 1, (self.count,), np.float64),
            None,
            agent="auto",
            objective=kgp_rl.Tracking(range(self.count), range(self.count, 2 * self.count)),
            limits={0: (None, LIMIT)},
            move_penalty=MOVE_PENALTY,
        )
        agent.observe_log(log, observations=self.observations, actions=self.actions)
        return agent.policy()

    def step_seconds(self, act):
        """The mean time of a decision, in closed loop."""
        times = []

        def timed(seen, step):
            start = time.process_time()
            action = act(seen, step)
            times.append(time.process_time() - start)
            return action

        self.log(timed, 1500)
        return float(np.mean(times[1:]))


def loops_of(scale):
    """Three loops have nine pairs of an actuator and a sensor."""
    return Loops(round(scale**0.5))


def identify(scale):
    plant = Loops(2)
    plant.step_test(700 * scale).to_csv("log.csv", index=False)
    words = "log.csv", "--observations", *plant.sensors, "--actions", *plant.actions
    return {"kgp-rl-identify": command("identify", *words)}


def from_log(scale):
    plant = Loops(2)
    plant.step_test(700 * scale).to_csv("log.csv", index=False)
    Loops(1).policy(Loops(1).step_test(50))  # the imports are not timed
    return {"observe_log and policy()": seconds(lambda: plant.policy("log.csv"))}


def act(scale):
    plant = loops_of(scale)
    policy = plant.policy(plant.step_test(700))
    policy.save("policy.pt")
    return {
        "load_policy": seconds(lambda: kgp_rl.load_policy("policy.pt"), 500),
        "policy.act": plant.step_seconds(policy.act),
    }


def peer_act(scale):
    """do-mpc with IPOPT, on the true equations."""
    import casadi
    import do_mpc

    plant = loops_of(scale)
    model = do_mpc.model.Model("discrete")
    x = model.set_variable("_x", "x", (plant.count, 1))
    u = model.set_variable("_u", "u", (plant.count, 1))
    model.set_variable("_tvp", "wanted", (plant.count, 1))
    model.set_rhs("x", plant.a @ x + plant.b @ u)
    model.setup()
    mpc = do_mpc.controller.MPC(model)
    mpc.set_param(n_horizon=30, t_step=1, store_lagr_multiplier=False)
    mpc.settings.supress_ipopt_output()
    cost = casadi.sumsqr(model.x["x"] - model.tvp["wanted"])
    mpc.set_objective(cost, cost)
    mpc.set_rterm(u=MOVE_PENALTY)
    mpc.bounds["lower", "_u", "u"] = -1
    mpc.bounds["upper", "_u", "u"] = 1
    mpc.bounds["upper", "_x", "x", 0] = LIMIT
    signals = mpc.get_tvp_template()
    mpc.set_tvp_fun(lambda _: signals)
    mpc.setup()
    mpc.set_initial_guess()

    def decide(seen, step):
        signals["_tvp", :, "wanted"] = seen[plant.count :]
        return mpc.make_step(seen[: plant.count]).ravel()

    return {"policy.act": plant.step_seconds(decide)}


def train(scale):
    def trained(name, task, episodes):
        env = gymnasium.make(task)
        spaces = env.observation_space, env.action_space
        agent = kgp_rl.make_agent(*spaces, env.spec.max_episode_steps, 7, agent=name)
        kgp_rl.train(agent, env, episodes)

    trained("auto", "kgp_rl.envs:kgp_rl/Heater-v0", 1)  # the imports are not timed
    return {
        "train, kovi_proj": seconds(lambda: trained("kovi_proj", "Acrobot-v1", 3 * scale)),
        "train, auto": seconds(lambda: trained("auto", "kgp_rl/Zones-v0", 3 * scale)),
    }


def regression(scale):
    """Training inputs, their targets, and as many test inputs."""
    x = torch.rand(2, 200 * scale, 4, dtype=torch.float64)
    return x[0], x[0].sum(1).sin(), x[1]


def posterior(scale):
    x, y, at = regression(scale)

    def predict():
        gp = kgp_rl.StageGP(gpytorch.kernels.MaternKernel(), RIDGE)
        gp.append(x, y)
        return gp.mean_std(at)

    with torch.no_grad():
        return {"a StageGP's posterior": seconds(predict, 700 // scale**2)}


class PlainGP(gpytorch.models.ExactGP):
    def __init__(self, x, y):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.likelihood.noise = RIDGE
        self.kernel = gpytorch.kernels.MaternKernel()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))


def peer_posterior(scale):
    """Plain GPyTorch, held to a Cholesky factor so that it is exact too."""
    x, y, at = regression(scale)

    def predict():
        normal = PlainGP(x, y).double().eval()(at)
        return normal.mean, normal.stddev

    with torch.no_grad(), gpytorch.settings.max_cholesky_size(len(x)):
        return {"a StageGP's posterior": seconds(predict, 700 // scale**2)}


def projection_problem(scale):
    """A kernel, anchors, and values that lie outside both the ball and the box."""
    anchors = torch.rand(12 * scale, 2, dtype=torch.float64)
    values = (4 * anchors.sum(1)).sin() + 0.3 * torch.randn(len(anchors))
    kernel = gpytorch.kernels.MaternKernel().double().requires_grad_(False)
    return kernel, anchors, values.requires_grad_()


def projection(scale):
    kernel, anchors, values = projection_problem(scale)
    project = kgp_rl.RKHSProjection(kernel, anchors, RADIUS)
    return {
        "the projection": seconds(lambda: project(values.detach(), 0.0, 1.0), 300 // scale),
        "with its gradient": seconds(
            lambda: project(values, 0.0, 1.0).values.sum().backward(), 300 // scale
        ),
    }


def peer_projection(scale):
    """A cvxpylayers layer with its default solver, built once, with the Gram factor a constant."""
    import cvxpy
    from cvxpylayers.torch import CvxpyLayer

    kernel, anchors, values = projection_problem(scale)
    factor = np.linalg.cholesky(kernel(anchors).numpy() + 1e-10 * np.eye(len(anchors)))
    weights = cvxpy.Variable(len(anchors))
    wanted = cvxpy.Parameter(len(anchors))
    fitted = factor @ weights
    limits = [cvxpy.norm(weights) <= RADIUS, fitted >= 0, fitted <= 1]
    problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(fitted - wanted)), limits)
    layer = CvxpyLayer(problem, [wanted], [weights])

    def project(target):
        (solved,) = layer(target)
        return torch.tensor(factor) @ solved

    return {
        "the projection": seconds(lambda: project(values.detach()), 300 // scale),
        "with its gradient": seconds(lambda: project(values).sum().backward(), 300 // scale),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(7)
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
