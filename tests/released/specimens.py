"""Made-up tables, and small models that together hold every kind of operator and feature."""

from lightgbm import LGBMRegressor
from related_models import train_with
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import oml_pg as oml
from oml_pg.features.relational.definitions import Hop, RelatedFeature, RelatedFeatures, TypedColumn
from oml_pg.frame.types import DATE, INT4, TEXT, TIMESTAMPTZ

_TABLES = """
SELECT setseed(0);
CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad');
CREATE TABLE things AS
SELECT *, CASE WHEN signal > 0.4 THEN 'yes' ELSE 'no' END AS churned,
       (signal > 0)::int + (signal > 1)::int AS tier,
       round((50 + 10 * signal)::numeric, 1)::float8 AS spend
FROM (
    SELECT *, ((age - 45) / 20.0) ^ 2 + ((age - 45) / 20.0) ^ 3 - 0.5 * (plan = 'pro')::int
              + coalesce(income, 3) / 5 - 0.5 + random() / 2 AS signal
    FROM (
        SELECT id, (18 + 55 * random())::int AS age,
               CASE WHEN id % 9 > 0 THEN round(5 * random()::numeric, 2)::float8 END AS income,
               (ARRAY['basic', 'pro', 'it''s naïve'])[1 + id % 3] AS plan,
               round(9 * random()::numeric, 1) AS rate, random() < 0.5 AS active,
               (enum_range(NULL::mood))[1 + (2 * random())::int] AS mood,
               date '2020-01-01' + (900 * random())::int AS born,
               timestamptz '2024-01-01 00:00Z' + (9000 * random())::int * interval '1 hour' AS seen,
               time '00:00' + (900 * random())::int * interval '1 minute' AS wakes,
               (90 * random())::int * interval '1 minute' AS waits,
               (9 * random())::int::money AS paid,
               ('192.0.2.' || id % 2)::inet AS address,
               jsonb_build_object('size', id % 7, 'colour', (ARRAY['red', 'blue'])[1 + id % 2],
                                  'marks', (ARRAY['a', 'b'])[1:id % 3]) AS document,
               ARRAY[id % 5 / 2.0, id % 11]::float8[] AS vector,
               (ARRAY['new', 'big'])[1:id % 4] AS tags,
               (ARRAY['very late', 'very good'])[1 + id % 2] || ' parcel n' || id AS note
        FROM generate_series(1, 520) id) AS drawn) AS summed;
ALTER TABLE things DROP signal, ADD PRIMARY KEY (id);
CREATE TABLE writings AS
SELECT id, '$' || id % 50 || '.5' AS price, id % 50 || ',5' AS comma,
       id % 50 || (ARRAY[' kg', ' lb'])[1 + id % 2] AS mass, to_char(t, 'YYYY-MM-DD') AS iso,
       to_char(t, 'YYYY-MM-DD HH24:MI+02') AS zoned, to_char(t, 'DD/MM/YYYY') AS day_first,
       to_char(t, 'MM/DD/YYYY') AS month_first, to_char(t, 'HH24:MI') AS clock,
       to_char(t, 'YYYYMMDD')::int AS packed, s AS seconds, s * 1000 AS milli,
       s * 1000000 AS micro, s * 1000000000 AS nano,
       (ARRAY['Red', 'red ', 'blue'])[1 + id % 3] AS colour,
       (ARRAY['质量很好', '物流很慢'])[1 + id % 2] || id AS review
FROM generate_series(1, 520) id, LATERAL (SELECT 1700000000 + id * 37 % 101 * 90000::int8) x (s),
     timezone('UTC', to_timestamp(s)) AS t;
CREATE TABLE visits AS
SELECT 1 + n * n % 41 AS thing_id, date '2023-09-01' + n * 37 % 400 AS day,
       nullif(n % 13, 0) AS minutes, (ARRAY['call', 'mail', 'chat'])[1 + n % 7 % 3] AS way
FROM generate_series(1, 200) n;
CREATE TABLE plans AS SELECT DISTINCT plan, length(plan) AS fee FROM things;
CREATE TABLE shop AS SELECT id, age, income, plan, churned, spend FROM things;
CREATE TABLE probes AS SELECT * FROM things JOIN writings USING (id) WHERE id <= 6;
INSERT INTO probes (id) VALUES (7);
INSERT INTO probes (id, age, income, plan, document, vector, tags, note)
VALUES (8, -1, 'NaN', 'unseen', '{"size": "large"}', '{}', '{unseen}', '');
ALTER TABLE shop ADD PRIMARY KEY (id);
ALTER TABLE probes ADD PRIMARY KEY (id);
GRANT SELECT ON probes, visits, plans TO bob;
"""
# Each a target and a space. They are fixed, so that no search decides what is recorded.
_SEARCHED = {
    "forest": ("tier", ["target_encode", {"rf": {"n_trees": 2, "max_depth": 2}}]),
    "bayes": ("churned", {"nb": {"bins": 4}}),
    "gaussian": ("churned", ["squash", {"svm_gaussian": {"pivots": 20}}]),
    "machines": ("churned", {"random_machines": {"pivots": 20}}),
    "neighbours": ("churned", "knn"),
    "splines": ("spend", {"mars": {"max_terms": 6}}),
    "posterior": ("spend", ["standardize", {"interactions": {"pairs": 2}}, "bayesian_linear"]),
    "network": ("tier", {"nn": {"layers": 1, "width": 4, "activation": "relu"}}),
}


def create_tables():
    oml.cursor().execute(_TABLES)


def make_written_specimen():
    """A model with a column of each format, and a target in text. Gives its name."""
    spend = "to_char(CASE WHEN id <= 3 THEN 999999 ELSE spend END, 'FM999,990.00') AS spend"
    rows = oml.sync(
        query=f"SELECT w.*, {spend} FROM writings w JOIN things USING (id) WHERE id <= 99"
    )
    options = {"case_id": "id", "max_trials": 1, "parallel": 1, "progress": False}
    return oml.train(rows, "spend", name="written", space="glm_ridge", **options).name


def make_text_specimen():
    """A model of the TF-IDF of a text with spaces, and of one without. Gives its name."""
    rows = oml.sync(
        query="SELECT id, note, review, spend FROM things JOIN writings USING (id) WHERE id <= 99"
    )
    options = {"case_id": "id", "max_trials": 1, "parallel": 1, "progress": False}
    return oml.train(rows, "spend", name="texts", algorithms="tfidf", **options).name


def make_curves_specimen():
    """A network with curves and smooth units. Gives its name."""
    rows = oml.sync(query="SELECT id, age, income, plan, churned FROM things WHERE id <= 100")
    options = {"case_id": "id", "max_trials": 1, "parallel": 1, "progress": False}
    space = {"spline_nn": {"layers": 1, "width": 4, "pieces": 3}}
    return oml.train(rows, "churned", name="curves", space=space, **options).name


def make_related_specimen():
    """A model with each aggregate over related tables. Gives its name."""
    on_id = ((TypedColumn("thing_id", INT4), TypedColumn("id", INT4)),)
    visits = (Hop("public", "visits", on_id, True, TypedColumn("day", DATE)),)
    plan = (Hop("public", "plans", ((TypedColumn("plan", TEXT),) * 2,), False),)
    minutes, way, window = TypedColumn("minutes", INT4), TypedColumn("way", TEXT), 90 * 86400.0
    of_minutes = ("sum", "mean", "min", "max", "spread", "last", "mean_of_last_ten", "known")
    listed = [
        *((visits, name) for name in ("since_last", "since_first", "mean_gap", "longest_gap")),
        *((visits, name, None, window) for name in ("count", "count_ratio")),
        *((visits, name, minutes) for name in of_minutes),
        (visits, "sum_ratio", minutes, window),
        (visits, "distinct", way),
        (visits, "share", way, None, None, "call"),
        (plan, "value", TypedColumn("fee", INT4)),
        ((), "age", TypedColumn("born", DATE)),
    ]
    features = tuple(RelatedFeature(*[f"its {one[1]}"] * 2, *one) for one in listed)
    related = RelatedFeatures(features, True, TypedColumn("seen", TIMESTAMPTZ))
    rows = oml.sync(query="SELECT id, plan, born, seen, spend FROM things WHERE id <= 60")
    return train_with(related, rows, "spend", "related").name


def make_anomaly_specimen():
    """Gives its name."""
    rows = oml.sync(query="SELECT id, age, income, plan, seen FROM things WHERE id <= 40")
    return oml.train(rows, task="anomaly", name="unusual", max_predict_ms=0.1, progress=False).name


def make_specimens():
    """Gives the names of the models."""
    things = oml.sync(table="things")
    few = things[things["id"] <= 100]
    options = {"max_trials": 1, "parallel": 1, "progress": False}

    def narrow(*target):
        return few[["id", "age", "income", "plan", *target]]

    for name, (target, space) in _SEARCHED.items():
        oml.train(narrow(target), target, name=name, space=space, **options)
    in_logs = "neg_mean_squared_log_error"
    oml.train(narrow("spend"), "spend", name="counts", space="poisson", metric=in_logs, **options)
    # Each of its trees keeps every row.
    fewer = narrow("spend")[few["id"] <= 25]
    oml.train(fewer, "spend", name="quantiles", space="quantile_forest", **options)
    every_column, roles = things.drop(["churned", "tier"]), {"address": "category", "note": "text"}
    oml.train(every_column, "spend", name="every_column", space="glm_ridge", roles=roles, **options)

    make_written_specimen()
    make_text_specimen()
    make_curves_specimen()
    make_related_specimen()
    make_anomaly_specimen()

    powers = oml.glm(
        "regression",
        GLMS_FTR_SELECTION="GLMS_FTR_SELECTION_ENABLE",
        GLMS_FTR_GENERATION="GLMS_FTR_GENERATION_ENABLE",
    )
    powers.fit(narrow("spend"), "spend", model_name="powers", parallel=1)
    mixed = oml.nn(
        NNET_NODES_PER_LAYER="2, 2",
        NNET_ACTIVATIONS="'NNET_ACTIVATIONS_BIPOLAR_SIG', 'NNET_ACTIVATIONS_TANH'",
    )
    mixed.fit(narrow("churned"), "churned", model_name="mixed", parallel=1)
    oml.km(n_clusters=2).fit(narrow(), model_name="clusters")

    rows = narrow("churned", "spend").pull()
    steps = SimpleImputer(missing_values=-1), StandardScaler(), LogisticRegression()
    oml.register(make_pipeline(*steps).fit(rows[["age"]], rows["churned"]), few, "scikit")
    boosted = LGBMRegressor(objective="poisson", n_estimators=3, verbose=-1, n_jobs=1)
    oml.register(boosted.fit(rows[["age", "income"]], rows["spend"]), few, "booster")
    return oml.models()["model"].tolist()
