import pandas as pd
import pytest
from tables import QUICK

import oml_pg as oml

TABLE = """
    CREATE TABLE t AS
    SELECT n AS id, n % 7 AS x, n % 2 = 0 AS y, chr(97 + n % 3) AS word, 1 AS one,
           NULL::int AS nothing, nullif(n, 5) AS gappy, least(n, 99) AS repeating,
           (n = 1)::int AS first, current_date + n AS day, n - 50.5 AS amount
    FROM generate_series(1, 100) n
"""


@pytest.fixture(scope="module")
def frame(module_db):
    module_db(TABLE)
    oml.models()
    return oml.sync(table="t")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "wrd"}, "no column 'wrd'. Did you mean 'word'"),
        ({"target": "one"}, "'one' has only one class.*at least two"),
        ({"target": "nothing"}, "NULL in every row"),
        ({"target": "day"}, "has the type date"),
        ({"target": "word", "task": "regression"}, "does not suit regression"),
        ({"target": "amount", "task": "classification"}, "no value twice"),
        ({"target": "amount", "metric": "neg_mean_squared_log_error"}, "above -1"),
        ({"target": None}, "target takes a name"),
        ({"case_id": "ID"}, "Did you mean 'id'"),
        ({"case_id": "gappy"}, "'gappy' is NULL in some rows. Name columns that are unique"),
        ({"case_id": "repeating"}, "'repeating' repeats: 2 rows have '99'"),
        ({"case_id": "y"}, "second role"),
        ({"weight": "amount"}, "negative in 50 rows"),
        ({"target": "x", "weight": "first"}, "only one class"),
        ({"weight": "word"}, "cannot have the type text"),
        ({"time_column": "gappy"}, "NULL or infinite in 1 rows"),
        ({"group_column": "one"}, "one group"),
        ({"metric": "auc_roc"}, "no metric 'auc_roc'"),
        ({"metric": "r2"}, "does not fit a target with 2 classes"),
        ({"target": "word", "metric": "roc_auc"}, "does not fit a target with 3 classes"),
        ({"positive": "maybe"}, "no class 'maybe'"),
        ({"algorithms": ["xgboost"]}, "no algorithm 'xgboost'. Choose from: gbm"),
        ({"algorithms": "gbm", "exclude": "gbm"}, "No algorithm is left"),
        ({"time_budget": 0}, "time_budget must be a number above 0"),
        ({"time_budget": "60"}, "time_budget must be a number"),
        ({"max_trials": 1.5}, "max_trials must be a whole number"),
        ({"parallel": 0}, "parallel must be"),
        ({"seed": -1}, "seed must be"),
        ({"time_limit": 5}, "no option 'time_limit'"),
        ({"name": "n" * 52}, "longer than 51 bytes"),
        ({"schema": "nowhere"}, "'nowhere' does not exist"),
    ],
)
def test_bad_options_are_named(module_db, frame, options, message):
    with pytest.raises(oml.Error, match=message):
        oml.train(frame, **{"target": "y", **options})
    assert_nothing_was_left(module_db)


@pytest.mark.parametrize(
    ("narrow", "message"),
    [
        (lambda f: f[f["x"] > 7], "empty: it has no rows"),
        (lambda f: f.head(4), "Only 4 rows"),
        (lambda f: f[["id", "one", "nothing", "y"]], "(?s)No column can.*id: an id.*one: constant"),
        (lambda f: f[["y"]], "No column can serve"),
        (lambda f: pd.DataFrame({"y": [1]}), "oml.push"),
    ],
)
def test_unusable_rows_are_refused(module_db, frame, narrow, message):
    with pytest.raises(oml.Error, match=message):
        oml.train(narrow(frame), "y")
    assert_nothing_was_left(module_db)


def assert_nothing_was_left(db):
    assert db.objects() == ["t"]
    assert db("SELECT FROM oml.jobs UNION ALL SELECT FROM oml.models") == []


def test_a_missing_table_or_model_is_named(frame):
    with pytest.raises(oml.Error, match=r"""no table or view "T"\. Did you mean 't'"""):
        oml.drop(table="T")
    assert oml.sync(table="public.t").columns == frame.columns
    with pytest.raises(oml.Error, match=r'no table or view "public"\."absent"'):
        oml.sync(table="public.absent")
    with pytest.raises(oml.Error, match='relation "absent" does not exist'):
        oml.sync(query="SELECT * FROM absent")
    with pytest.raises(oml.Error, match="no model 'absent'"):
        oml.load("absent")


@pytest.mark.parametrize(
    "dsn",
    [
        "host={folder} password=hunter2",
        "password hunter2",
        "postgresql://me:hunter2%zz@/db",
        "postgresql://me:p@hunter2@localhost/db",
    ],
)
def test_no_server_is_an_error_without_the_password(frame, tmp_path, dsn):
    with pytest.raises(oml.Error, match=r"local=True|malformed") as caught:
        oml.connect(dsn.format(folder=tmp_path))
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is None
    assert len(frame) == 100


def test_a_user_s_own_function_is_never_replaced(module_db, frame):
    module_db("CREATE FUNCTION mine_predict(anyelement) RETURNS int AS 'SELECT 1' LANGUAGE sql")
    with pytest.raises(oml.Error, match="belongs to no model"):
        oml.train(frame, "y", name="mine", **QUICK)
    module_db("DROP FUNCTION mine_predict")
    assert_nothing_was_left(module_db)
