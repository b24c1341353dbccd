"""How a learned reward and a model of terminations are stored."""

from kgp_rl.storage.schemas.record import Record

RECORDS = {
    "endings": Record(
        "control.costs.terminations:TerminationModel",
        "centre reach base_risk sensors onsets margins rivals rewards rest",
    ),
    "reward": Record(
        "control.costs.reward:LearnedReward",
        "trend rest logarithmic top planned forgone fence exact drifts",
    ),
    "terms": Record("model.terms:Terms", "kinds first second offsets lags"),
    "trend": Record("model.trend:Trend", "terms weights level cost score"),
}
