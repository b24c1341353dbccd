"""How a model of the plant is stored."""

from kgp_rl.storage.schemas.record import Record

RECORDS = {
    "basis": Record("model.regression:Basis", "averages height points whitener roots"),
    "belief": Record(
        "model.disturbance_filter:Belief",
        "observation load variance bias miss gaps noise_factor controls weights trial",
        load="disturbance",
        miss="innovation",
    ),
    "chart": Record("model.angles:AngleEncoding", "plain sines cosines periods origins"),
    "experiment": Record("model.validation:Experiment", "series length points"),
    "gp": Record("model.regression:Regression", "hyper outputs"),
    "gp_fit": Record(
        "model.likelihood:Fit", "prior centre scale trusted robust", trusted="inliers"
    ),
    "gp_inputs": Record("model.prior:Inputs", "centre scale mixing signals lags"),
    "gp_output": Record(
        "model.regression:Output",
        "basis weights slopes level scale uncertainty noise drift jumps widening",
        jumps="outliers",
    ),
    "gp_prior": Record(
        "model.prior:Prior", "lengths slopes fading likeness centres widths smooth noise drift"
    ),
    "gp_sample": Record("model.regression:Hyperparameters", "inputs fits x y"),
    "names": Record("model.report:Names", "sensors disturbances actions seconds"),
    "physics": Record("model.physics:Physics", "parameters repeat"),
    "plant": Record(
        "model.plant:Plant",
        "window regression physics usual_changes limits recipe band",
    ),
    "recipe": Record("model.plant:Recipe", "parts refinements"),
    "series": Record("model.series:Series", "values linked"),
    "source": Record("model.logs:Source", "names options ranges titles"),
    "trial": Record(
        "model.response_trial:Trial",
        "absorbed mean covariance load load_variance evidence unexplained accepted",
    ),
    "window": Record(
        "model.window:Window",
        "chart disturbances history decoding discrete unread delays",
        chart="encoding",
    ),
}
