"""What a model says of itself and of the table `probes`, as JSON."""

import json

import oml_pg as oml
from oml_pg.db.quoting import identifier, literal

_ATTRIBUTES = (
    *("task", "target", "algorithm", "pipeline", "features", "left_out", "rows", "findings"),
    *("classes", "positive", "threshold", "metric", "metrics", "score_source", "score_interval"),
)
_N_EXPLAINED = 2


def answers(model):
    """`apply` evaluates the stored arrays. The others go through the version's SQL functions."""
    probes = oml.sync(table="probes")
    ids = probes["id"]
    frames = {
        "predict": model.predict(probes, ids),
        "apply": model.apply(probes, "applied", parallel=1).drop(["model_version", "scored_at"]),
    }
    if model.classes and model.task != "anomaly":
        frames["predict_proba"] = model.predict_proba(probes, ids)
    if model.task == "regression" and model.score_source != "none":
        frames["predict_interval"] = model.predict_interval(probes, 0.8, ids)
    if model.algorithm in ("bayesian_linear", "quantile_forest"):
        frames["predict_quantiles"] = model.predict_quantiles(probes, [0.1, 0.9], ids)
    if model.name == "churn":
        few = probes[ids <= _N_EXPLAINED]
        frames["shapley"] = model.explain(few, few["id"], top=1)
    found = {name: getattr(model, name) for name in _ATTRIBUTES}
    found |= {
        name: frame.pull().sort_values("id").to_dict("list") for name, frame in frames.items()
    }
    oml.drop(table="applied")
    if model.name in ("churn", "spend"):
        found["drift"] = model.drift(probes).set_index("feature")["psi"].to_dict()
        found["trials"] = model.leaderboard[["algorithm", "settings", "score"]].to_dict("list")
    if model.deployed:
        found["sql"] = in_sql(model.name)
    return json.loads(json.dumps(found), parse_constant=str)


def in_sql(name, cursor=None):
    call = identifier(f"{name}_predict")
    query = (
        f"SELECT {call}(p), {call}(to_jsonb(p)), oml.predict({literal(name)}, p) -> 'prediction'"
        " FROM probes p ORDER BY id"
    )
    return [list(row) for row in (cursor or oml.cursor()).execute(query)]
