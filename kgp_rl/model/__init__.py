"""The GP model of a plant: its kernels, fit, disturbance filter and validation.

window, series, angles, normaliser       what a model reads, and how that is laid out
prior, likelihood, posterior, outliers   the GP of each output, and its fit
regression, plant, rollout, free_runs    its predictions
disturbance_filter, adaptation           what a controller estimates of the running plant
couplings, stability                     its independent loops, and its unstable modes
terms, trend, trend_scale                a sparse mean function, as rewards have
fitter, refinement, selection, history   the candidate models, and the choice among them
identification, dynamics_model, report   what a user calls and gets
"""
