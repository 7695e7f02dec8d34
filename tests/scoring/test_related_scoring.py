"""Every way to score with related features gives what the model gives on its training rows."""

from datetime import UTC, date, datetime

import psycopg
import pytest
from databases import connected_database
from pytest import approx
from related_models import LEVEL, SHOP, THEN, create_flat_table

import oml_pg as oml

THEN_ROWS = f"FROM flat f WHERE as_of = '{THEN}Z' ORDER BY id"


@pytest.fixture(scope="module")
def db(cluster, related_files):
    for db in connected_database(cluster):
        db(SHOP)
        create_flat_table(db)
        for name in ("flat", "labelled", "churn", "flat_spend", "spend"):
            oml.import_model(related_files / name, name)
        db(f"CREATE VIEW flat_then AS SELECT * {THEN_ROWS}")
        db(f"CREATE VIEW outcomes AS SELECT id, age, region, churned {THEN_ROWS}")
        yield db


@pytest.fixture
def expected(db):
    return approx(db.column(f"SELECT flat_probability(f, 'true') {THEN_ROWS}"), abs=1e-9)


@pytest.mark.slow
def test_a_label_row_is_scored_as_of_its_own_time(db):
    trained = db.column("SELECT flat_probability(f, 'true') FROM flat f ORDER BY number")
    assert len(set(trained)) > 400
    for row in ("s", "to_jsonb(s)"):
        found = db.column(
            f"SELECT labelled_probability({row}, 'true') FROM snapshots s ORDER BY number"
        )
        assert found == approx(trained, abs=1e-9)
    model, snapshots = oml.load("labelled"), oml.sync(table="snapshots")
    assert model.features == ["age", "id", "region", "as_of"]
    assert model.predict_proba(snapshots).pull().iloc[:, 1].tolist() == approx(trained, abs=1e-9)
    model.apply(snapshots, "by_python")
    db("CALL oml.apply('labelled', 'snapshots', 'by_sql')")
    for table in ("by_python", "by_sql"):
        found = db.column(f"SELECT probability_true FROM {table} ORDER BY number")
        assert found == approx(trained, abs=1e-9)
    with pytest.raises(oml.Error, match="takes no time"):
        model.predict(snapshots, at=THEN)
    for call in (
        f"CALL oml.apply('labelled', 'snapshots', 'other', at => '{THEN}')",
        f"SELECT oml.predict('labelled', s, at => '{THEN}') FROM snapshots s",
    ):
        with pytest.raises(psycopg.Error, match="takes no time"):
            db(call)


@pytest.mark.parametrize(
    "call",
    [
        f"churn_probability(c, 'true', '{THEN}')",
        f"churn_probability(c, 'true', date '{THEN}')",
        f"churn_probability(c, 'true', timestamp '{THEN}')",
        f"churn_probability(to_jsonb(c), 'true', timestamptz '{THEN} 02:00+02')",
        f"(SELECT public.churn_probability(r, 'true', '{THEN}') FROM (SELECT c.*, 1) r)",
        f"(oml.predict('churn', c, at => '{THEN}') #> '{{probabilities,true}}')::float8",
    ],
)
def test_one_row_depends_on_no_setting(db, expected, call):
    with db.connect() as other:
        other.execute(
            "SET TimeZone = 'Pacific/Auckland'; SET search_path = ''; SET extra_float_digits = -5;"
            " SET DateStyle = German"
        )
        schema = "public." * call.startswith("churn")
        query = f"SELECT {schema}{call} FROM public.customers c ORDER BY id"
        assert [chance for (chance,) in other.execute(query, binary=True)] == expected


def test_an_outcome_is_scored_as_of_now_by_default(db):
    now, default, then = zip(
        *db(
            "SELECT churn_probability(c, 'true', now()), churn_probability(c, 'true'),"
            f" churn_probability(c, 'true', '{THEN}') FROM customers c WHERE id < 9 ORDER BY id"
        ),
        strict=True,
    )
    assert now == default != then
    found = oml.load("churn").predict_proba(oml.sync(table="customers").head(8)).pull()
    assert found.iloc[:, 1].tolist() == approx(now, abs=1e-4)
    assert db.value("SELECT churn_predict(NULL::customers)") is None
    assert db.value("SELECT churn_predict(c, NULL) FROM customers c LIMIT 1") is None
    with pytest.raises(psycopg.Error, match="lacks keys that the model needs: age, id"):
        db("""SELECT churn_predict('{"region": "n"}'::jsonb)""")
    with pytest.raises(psycopg.Error, match="not infinity"):
        db("SELECT churn_predict(c, 'infinity') FROM customers c")


def test_reasons_and_intervals_name_and_use_the_related_features(db):
    for given, trained in [
        (f"churn_explain(c, '{THEN}')", "flat_explain(f)"),
        (f"churn_explain(c, 'false', '{THEN}')", "flat_explain(f, 'false')"),
        (f"churn_explain(c, timestamptz '{THEN}')", "flat_explain(f)"),
        (f"churn_predict(c, '{THEN}')", "flat_predict(f)"),
        (f"spend_interval(c, 0.8, '{THEN}')", "flat_spend_interval(f, 0.8)"),
    ]:
        found = db.column(f"SELECT {given} FROM customers c ORDER BY id LIMIT 20")
        assert _rounded(found) == _rounded(db.column(f"SELECT {trained} {THEN_ROWS} LIMIT 20"))
    as_of_now = "churn_explain(c, 'false') = churn_explain(c, 'false', now())"
    assert db.value(f"SELECT {as_of_now} FROM customers c LIMIT 1")
    customers, flat = oml.sync(table="customers"), oml.sync(query=f"SELECT * {THEN_ROWS}")
    for name, trained, method in [
        ("churn", "flat", "explain"),
        ("spend", "flat_spend", "predict_interval"),
    ]:
        found = getattr(oml.load(name), method)(
            customers, supplemental_cols=customers["id"], at=THEN
        )
        wanted = getattr(oml.load(trained), method)(flat, supplemental_cols=flat["id"])
        assert _rounded(found.pull().to_dict("list")) == _rounded(wanted.pull().to_dict("list"))


def _rounded(value):
    if isinstance(value, list):
        return [_rounded(part) for part in value]
    if isinstance(value, dict):
        return {key: _rounded(part) for key, part in value.items()}
    try:
        return f"{float(value):.5g}"
    except (TypeError, ValueError):
        return value


def test_frames_and_one_typed_row(db, expected):
    model, customers = oml.load("churn"), oml.sync(table="customers")
    for at in (THEN, date(2024, 6, 1), datetime(2024, 6, 1, tzinfo=UTC)):
        chances = model.predict_proba(customers, at=at)
        assert chances.pull()["PROBABILITY_OF_true"].tolist() == expected
    assert customers.concat(chances).pull()["PROBABILITY_OF_true"].tolist() == expected
    likely = customers[chances["PROBABILITY_OF_true"] > 0.5].pull()
    assert len(likely) == sum(chance > 0.5 for chance in expected.expected) > 0
    beside = chances.concat(oml.load("spend").predict(customers)).pull()
    assert beside["PROBABILITY_OF_true"].tolist() == expected
    age, region = db("SELECT age, region FROM customers WHERE id = 1")[0]
    answer = model.predict_row({"id": "1", "age": age, "region": region}, at=THEN)
    assert answer.probabilities[True] == approx(expected.expected[0])
    for bad in ("last week", 7):
        with pytest.raises(oml.Error, match="'2026-06-01'"):
            model.predict(customers, at=bad)


def test_bulk_scoring_as_of_a_time(db, expected):
    oml.load("churn").apply(oml.sync(table="customers"), "history", at=THEN)
    appended = f"'history', append => true, at => date '{THEN}'"
    db(f"CALL oml.apply('churn', 'customers'::regclass, {appended})")
    assert db.column("SELECT DISTINCT scored_at FROM history") == [datetime(2024, 6, 1, tzinfo=UTC)]
    for end in ("min", "max"):
        found = db.column(f"SELECT {end}(probability_true) FROM history GROUP BY id ORDER BY id")
        assert found == expected
    assert db.value("SELECT count(*) FROM history") == 300


def test_a_source_that_gives_other_rows_each_time_is_read_once(db, expected):
    db("CREATE VIEW drawn AS SELECT * FROM customers ORDER BY random() LIMIT 20")
    model, drawn = oml.load("churn"), oml.sync(view="drawn")
    model.apply(drawn, "drawn_by_python", case_id="id", at=THEN)
    db(f"CALL oml.apply('churn', 'drawn', 'drawn_by_sql', 'id', at => '{THEN}')")
    pulled = model.predict_proba(drawn, drawn["id"], at=THEN).pull()
    for scores in (
        dict(db("SELECT id, probability_true FROM drawn_by_python")),
        dict(db("SELECT id, probability_true FROM drawn_by_sql")),
        dict(zip(pulled["id"], pulled["PROBABILITY_OF_true"], strict=True)),
    ):
        assert len(scores) == 20
        assert scores == approx({key: expected.expected[key - 1] for key in scores})


def test_evaluation_and_drift(db):
    model, outcomes = oml.load("churn"), oml.sync(view="outcomes")
    trained, flat = oml.load("flat"), oml.sync(view="flat_then")
    evaluation, wanted = model.evaluate(outcomes, at=THEN), trained.evaluate(flat)
    assert evaluation.metrics == approx(wanted.metrics)
    assert evaluation.confusion_matrix.equals(wanted.confusion_matrix)
    assert model.drift(outcomes, at=THEN).equals(trained.drift(flat))
    with pytest.raises(psycopg.Error, match=r"does not fit the model.*churned"):
        db("SELECT oml.evaluate('churn', 'customers')")
    for routine in ("evaluate", "drift"):
        found = db(f"SELECT * FROM oml.{routine}('churn', 'outcomes', at => '{THEN}')")
        by_oid = f"SELECT * FROM oml.{routine}('churn', 'outcomes'::regclass, at => date '{THEN}')"
        assert db(by_oid) == found
        wanted = db(f"SELECT * FROM oml.{routine}('flat', 'flat_then')")
        assert _rounded([*map(list, found)]) == _rounded([*map(list, wanted)])


def test_a_trigger_scores_a_new_row(db, expected):
    db(f"""
        CREATE TABLE calls (LIKE customers, chance float8);
        CREATE FUNCTION score_call() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN NEW.chance := churn_probability(NEW, 'true', '{THEN}'); RETURN NEW; END $$;
        CREATE TRIGGER score BEFORE INSERT ON calls FOR EACH ROW EXECUTE FUNCTION score_call();
        INSERT INTO calls SELECT * FROM customers""")
    assert db.column("SELECT chance FROM calls ORDER BY id") == expected


def test_no_function_holds_a_level(db):
    for level in (LEVEL[:6], "warm"):
        ours = "proname ~ '^oml_v(0_m)?[235][ab_]'"
        assert not db(
            f"SELECT proname FROM pg_proc WHERE {ours} AND strpos(prosrc, %s) > 0", [level]
        )
    assert db(f"SELECT FROM pg_proc WHERE {ours} AND strpos(prosrc, 'placed_at') > 0")


def test_the_report_says_how_to_score(db):
    assert "sum of orders.amount" in oml.load("churn").report()
    assert len(db(oml.load("churn").scoring_sql)) == 1
