"""A threshold, costs or a flag rate: at training, afterwards, and wherever a class is predicted."""

import json
import re

import numpy as np
import pandas as pd
import psycopg
import pytest
from sklearn.linear_model import LogisticRegression
from tables import QUICK, create_customers, probabilities

import oml_pg as oml
from oml_pg.errors import OptionError

COSTS = {"false_positive": 1, "false_negative": 5}
PLAIN = {**QUICK, "parallel": 1, "time_column": False, "group_column": False}


@pytest.fixture(scope="module")
def table(module_db):
    create_customers(n_rows=2500)
    module_db("ALTER TABLE customers ADD PRIMARY KEY (id)")
    frame = oml.sync(table="customers")
    oml.train(frame, "churned", name="churn", **PLAIN)
    return frame


@pytest.fixture
def churn(table):
    return oml.deploy("churn", 1)


def test_every_way_to_predict_follows_a_rule_that_sql_has_set(module_db, table, churn):
    n_trials = module_db.value("SELECT count(*) FROM oml.trials")
    module_db("CALL oml.set_threshold('churn', 0.2, reason => 'More calls.')")
    model = oml.load("churn")
    assert (model.threshold, model.decision_rule) == (0.2, {"threshold": 0.2})
    assert module_db.value("SELECT count(*) FROM oml.trials") == n_trials
    reason = oml.deployments("churn")["reason"][0]
    assert reason == "Version 1 with the threshold 0.2. More calls."

    some = table[table["id"] <= 300]
    module_db("CREATE VIEW few AS SELECT * FROM customers WHERE id <= 300")
    rows = module_db(
        "SELECT churn_probability(c, 'yes'), churned, churn_predict(c), churn_predict(to_jsonb(c)),"
        " oml.predict('churn', c) ->> 'prediction' FROM few c ORDER BY id"
    )
    chance, actual, *answers = map(np.array, zip(*rows, strict=True))
    wanted = np.where(chance > 0.2, "yes", "no")
    assert ((chance > 0.2) & (chance <= 0.5)).sum() > 10
    for frame in (model.predict(some, some["id"]), model.explain(some, some["id"], top=1)):
        answers.append(frame.pull().sort_values("id")["PREDICTION"])
    model.apply(some, "by_python")
    module_db("CALL oml.apply('churn', 'few', 'by_sql', case_id => 'id')")
    for name in ("by_python", "by_sql"):
        scores = module_db(f"SELECT prediction, confidence FROM {name} ORDER BY id")
        answers.append([label for label, _ in scores])
        confidence = np.where(chance > 0.2, chance, 1 - chance)
        np.testing.assert_allclose([p for _, p in scores], confidence, atol=1e-6)
    assert all(list(answer) == list(wanted) for answer in answers)
    in_sql = dict(module_db("SELECT * FROM oml.evaluate('churn', 'few')"))
    recall = (wanted[actual == "yes"] == "yes").mean()
    assert in_sql["recall"] == model.evaluate(some).metrics["recall"] == pytest.approx(recall)

    assert oml.rollback("churn").threshold == 0.5
    flagged = "SELECT count(*) FROM few c WHERE churn_predict(c) = 'yes'"
    assert module_db.value(flagged) == (chance > 0.5).sum()


def test_sql_says_what_share_equal_scores_leave(module_db, table, churn):
    oml.train(
        table.assign(old=table["age"] > 50)[["old", "churned"]], "churned", name="two", **PLAIN
    )
    said = []
    with module_db.connect() as connection:
        connection.add_notice_handler(lambda notice: said.append(notice.message_primary))
        for name in ("two", "churn"):
            connection.execute("CALL oml.set_threshold(%s, flag_rate => 0.05)", [name])
    tied = "to flag the top 5% of rows (equal scores make that 0%)"
    assert tied in said[0] and tied in str(oml.load("two"))
    assert said[1].endswith("to flag the top 5% of rows.")
    with pytest.raises(OptionError, match=r"oml.retrain\('churn', threshold='auto'\)"):
        oml.set_threshold("churn", "auto")


@pytest.mark.parametrize("rule", [{"costs": COSTS}, {"flag_rate": 0.05}])
def test_a_rule_set_afterwards_is_that_of_training_with_it(table, churn, rule):
    later = oml.set_threshold("churn", **rule)
    trained = oml.train(table, "churned", **PLAIN, **rule)
    assert later.decision_rule == trained.decision_rule == rule
    assert later.threshold == pytest.approx(trained.threshold, rel=1e-9)
    assert later.metrics == pytest.approx(trained.metrics)
    assert later.metrics["recall"] != churn.metrics["recall"]
    assert later.chart_data["confusion"] == trained.chart_data["confusion"]
    if "flag_rate" in rule:
        flagged = (
            later.predict(create_customers(table="unseen", n_rows=5000, seed=1)).pull()[
                "PREDICTION"
            ]
            == "yes"
        )
        assert flagged.mean() == pytest.approx(0.05, abs=0.01)


def test_retraining_works_out_a_later_rule_again_and_auto_ends_it(module_db, table, churn):
    module_db("""SELECT oml.schedule('churn', '0 2 * * *', options => '{"threshold": 0.9}')""")
    ruled = oml.set_threshold("churn", flag_rate=0.1)
    terms = "SELECT (oml.retraining_terms(oml.find_model(model), source, options)).options"
    terms += " FROM oml.schedules"
    options = module_db.value(terms) | {"seed": 1}
    oml.unschedule("churn")
    again = oml.train(table, **options | {"name": "churn"})
    assert again.deployed
    assert again.decision_rule == {"flag_rate": 0.1}
    assert 0 < abs(again.threshold - ruled.threshold) < 0.1
    assert f"keeps the decision rule of version {ruled.version}" in repr(again)
    plain = oml.train(table, "churned", name="churn", threshold="auto", **PLAIN)
    assert (plain.decision_rule, plain.threshold) == ({}, 0.5)


def test_a_copy_travels_and_outlives_its_original(module_db, table, churn, tmp_path):
    oml.set_threshold("churn", costs=COSTS)
    exported = oml.export_model("churn", tmp_path / "a.oml")
    moved = oml.import_model(tmp_path / "a.oml", "moved")
    assert (moved.threshold, moved.decision_rule) == (exported.threshold, {"costs": COSTS})
    oml.grant_model("moved", "bob")
    before = module_db.value("SELECT count(*) FROM pg_class WHERE relname ~ '_parameters$'")
    for threshold in (0.7, 0.8, 0.3141):
        oml.set_threshold("moved", threshold)
    assert oml.prune("moved", 0, "0") == [1, 2]
    same = "(moved_predict(c) = 'yes') = (churn_probability(c, 'yes') > 0.3141)"
    assert module_db.value(f"SELECT bool_and({same}) FROM customers c WHERE id < 300")
    assert not module_db("SELECT proname FROM pg_proc WHERE prosrc ~ '3141'")
    closed = module_db.column(
        "SELECT DISTINCT is_accessor = has_function_privilege('bob', function, 'EXECUTE')"
        " FROM oml.find_version(oml.find_model('moved'), NULL) v, oml.version_functions(v)"
    )
    assert closed == [False]
    oml.drop_model("moved")
    tables = module_db.value("SELECT count(*) FROM pg_class WHERE relname ~ '_parameters$'")
    assert tables == before - 1


def test_a_transaction_that_began_earlier_keeps_its_rule(module_db, churn):
    query = "SELECT churn_predict(c), churn_probability(c, 'yes') FROM customers c"
    query += " WHERE id < 200 ORDER BY id"
    before = module_db(query)
    with psycopg.connect(module_db.dsn()) as reader:
        reader.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        oml.set_threshold("churn", 0.05)
        assert reader.execute(query).fetchall() == before
        reader.commit()
        assert reader.execute(query).fetchall() == module_db(query) != before


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"threshold": 0.2, "flag_rate": 0.1}, "only one of"),
        ({"threshold": 20}, "from 0 to 1"),
        ({"flag_rate": 5}, "below 1"),
        ({"flag_rate": 0}, "above 0"),
        ({"costs": {"false_positive": 1}}, "two numbers"),
        ({"costs": COSTS | {"true_positive": 1}}, "two numbers"),
        ({"costs": COSTS | {"false_positive": 0}}, "two numbers"),
        ({"costs": COSTS | {"false_positive": "1"}}, "two numbers"),
        ({"costs": [1, 5]}, "two numbers"),
    ],
)
def test_a_bad_rule_is_refused_everywhere(module_db, table, rule, message):
    with pytest.raises(OptionError, match=message):
        oml.train(table, "churned", **rule)
    with pytest.raises(OptionError, match=message):
        oml.set_threshold("churn", **rule)
    named = ", ".join(f"{name} => '{json.dumps(value)}'" for name, value in rule.items())
    for call in (
        f"CALL oml.set_threshold('churn', {named})",
        f"SELECT oml.retrain('churn', options => '{json.dumps(rule)}')",
    ):
        with pytest.raises((psycopg.Error, oml.Error), match=message):
            module_db(call)


@pytest.mark.slow
def test_a_rule_needs_two_classes(table):
    with pytest.raises(OptionError, match="flag_rate needs two classes, and 'plan' has 3"):
        oml.train(table, "plan", flag_rate=0.1, **PLAIN)
    oml.train(table[table["id"] < 300], "age", name="age", **PLAIN)
    with pytest.raises(OptionError, match="no threshold, because it is for regression"):
        oml.set_threshold("age", 0.2)


def test_a_threshold_that_finds_almost_nothing_gives_way_to_the_best_for_f1(module_db):
    random = np.random.default_rng(0)
    x = random.normal(size=2400)
    y = random.random(len(x)) < 1 / (1 + np.exp(3.2 - 0.8 * x))
    frame, said = oml.create(pd.DataFrame({"x": x, "y": y}), "rare"), []
    model = oml.train(frame, "y", metric="average_precision", progress=said.append, **PLAIN)
    assert model.threshold < 0.3
    assert model.metrics["recall"] > 0.1
    assert model.evaluate(frame).metrics["recall"] > 0.1
    assert sum("the best for F1" in line for line in said) == 1
    assert "F1" not in repr(oml.set_threshold(model.name, 0.5))
    assert oml.train(frame, "y", metric="accuracy", progress=False, **PLAIN).threshold == 0.5


@pytest.mark.slow
def test_the_report_shows_the_threshold_and_the_lift_at_the_top(churn):
    model = oml.set_threshold("churn", costs=COSTS)
    page = " ".join(model.report().split())
    (_, alarms), (misses, hits) = model.chart_data["confusion"]["rows"]
    cost = re.search(r"100 rows cost ([\d.]+)\.", page)[1]
    assert float(cost) == pytest.approx(100 * (alarms + 5 * misses) / model.rows["scored"], 0.01)
    assert "16.7%</b>, for a false alarm that costs 1 and a miss that costs 5" in page
    assert "Precision and recall by threshold" in page
    counts = model.chart_data["by_threshold"]
    flagged = np.add(counts["true_positives"], counts["false_positives"]) / model.rows["scored"]
    for top in (1, 5, 10):
        found = np.interp(top / 100, flagged[::-1], counts["true_positives"][::-1])
        lift = found / (hits + misses) / (top / 100)
        assert f'Top {top}%</td><td class="n">{lift:.1f}<' in page


def test_a_cost_matrix_picks_the_cheapest_of_many_classes(module_db, tmp_path):
    frame = create_customers("tier", "tiers", n_rows=400)
    triples = pd.DataFrame([(30, 20, 9.0), (30, 10, 9), (0, 10, 4), (0, 0, -1)])
    matrix = 1 - np.eye(4)
    matrix[triples[0] // 10, triples[1] // 10] = triples[2]
    triples.columns = ["ACTUAL_TARGET_VALUE", "PREDICTED_TARGET_VALUE", "COST"]
    fitted = oml.rf(rfor_num_trees=5).fit(
        frame, "tier", "tier", oml.push(triples), "id", parallel=1
    )
    chances = probabilities(fitted, frame)
    wanted = 10 * (chances @ matrix).argmin(axis=1)
    assert (wanted != 10 * chances.argmax(axis=1)).sum() > 20

    oml.export_model("tier", tmp_path / "a.oml")
    model = oml.import_model(tmp_path / "a.oml", "tier_2")
    scores = model.apply(frame, "tier_scores", case_id="id").pull().sort_values("id")
    assert list(scores["prediction"]) == list(wanted)
    assert module_db.column("SELECT tier_2_predict(t) FROM tiers t ORDER BY id") == list(wanted)
    predicted = np.sum(model.chart_data["confusion"]["rows"], axis=0)
    assert predicted[3] / predicted.sum() == pytest.approx((wanted == 30).mean(), abs=0.1)
    assert model.drift(frame).set_index("feature")["psi"]["(prediction)"] < 0.01
    assert "least expected cost" in model.report()
    with pytest.raises(OptionError, match="names '40', which is no class of 'tier'"):
        oml.train(frame, "tier", costs={40: {0: 2}}, **PLAIN)


@pytest.mark.slow
def test_costs_allow_for_class_weights(table):
    some = table[table["id"] <= 1200]
    triples = [["no", "yes", 2], ["yes", "no", 3], ["yes", "yes", 1]]
    oml.dt().fit(some, "churned", "tree", triples, parallel=1)
    assert oml.load("tree").decision_rule == {"costs": {"false_positive": 2, "false_negative": 2}}
    oml.nb().fit(some, "churned", "skewed", priors={"yes": 0.98, "no": 0.02}, parallel=1)
    skewed = oml.load("skewed")
    oml.set_threshold("skewed", 0.1)
    even = oml.set_threshold("skewed", costs={"false_positive": 1, "false_negative": 1})
    assert even.threshold > 0.95
    assert even.metrics["accuracy"] > skewed.metrics["accuracy"] + 0.1
    assert "The model is better than the baseline" in even.report()


@pytest.mark.slow
def test_a_registered_model_takes_a_rule(table):
    rows = table.pull()
    fitted = LogisticRegression(class_weight={"yes": 9}).fit(rows[["age"]], rows["churned"])
    oml.register(fitted, table, "outside", target="churned")
    model = oml.set_threshold("outside", costs={"false_positive": 1, "false_negative": 1})
    assert model.threshold == pytest.approx(0.9, abs=0.02)
    assert model.metrics == pytest.approx(model.evaluate(table).metrics)
