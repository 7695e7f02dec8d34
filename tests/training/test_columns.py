"""What columns become: roles, hints, contents and limits."""

import awkward
import numpy as np
import pandas as pd
import psycopg
import pytest
from tables import QUICK
from typer.testing import CliRunner

import oml_pg as oml
from oml_pg.cli.commands import app
from oml_pg.features.discovery import MAX_JSON_DEPTH

FAST = {**QUICK, "parallel": 1}
SERIES = "FROM generate_series(1, 400) AS n"


@pytest.fixture(scope="module")
def db(module_db):
    awkward.prepare(module_db)
    module_db(f"""
        CREATE TABLE shops AS SELECT generate_series(0, 400) AS id;
        ALTER TABLE shops ADD PRIMARY KEY (id);
        CREATE TABLE sales AS SELECT
            n AS sale, n % 20 AS shop, n % 20 AS plain, n % 20 AS zip, n * 7 % 401 AS twin,
            9007199254740992 + n % 20 AS big_id, nullif(n % 20, 0)::text AS numeral,
            n % 20 || ',5' AS comma, ('10.0.0.' || n % 20)::inet AS host, point(n, n) AS place,
            ARRAY[n % 20, 7] AS pair, date '2024-01-01' + n % 20 AS day,
            n % 20 / 3.0::real AS third, 'item ' || n % 20 AS item, '{{}}'::json AS loose,
            n % 2 = 0 AS y
        {SERIES};
        ALTER TABLE sales ADD PRIMARY KEY (sale), ADD FOREIGN KEY (shop) REFERENCES shops,
            ADD FOREIGN KEY (twin) REFERENCES shops
    """)
    return module_db


def features(model):
    return {feature.name: feature for feature in model._scorer.predictor.features}


def categories(model):
    return [name for name, feature in features(model).items() if feature.levels is not None]


@pytest.mark.parametrize("source", [{"table": "sales"}, {"query": "SELECT * FROM sales"}])
def test_foreign_keys_and_names_hint_at_categories(db, source):
    frame = oml.sync(**source)[["shop", "plain", "zip", "twin", "big_id", "loose", "y"]]
    model = oml.train(frame, "y", group_column=False, **FAST)
    assert categories(model) == ["shop", "plain.code", "zip", "big_id"]
    assert len(features(model)["big_id"].levels) == 20
    assert model.left_out == {
        "twin": "an id: a foreign key whose values hardly repeat",
        "loose": "no key within 16 levels has a value in enough rows",
    }


def test_a_foreign_key_as_the_target_holds_classes(db):
    db("CREATE TABLE visits (x int, shop int REFERENCES shops)")
    db(f"INSERT INTO visits SELECT n % 25, n % 25 {SERIES}")
    assert len(oml.train(oml.sync(table="visits"), "shop", **FAST).classes) == 25


def test_roles_override_everything(db):
    roles = dict.fromkeys(["plain", "host", "pair", "day", "third"], "category")
    roles |= dict.fromkeys(["sale", "shop", "twin", "numeral"], "number")
    roles |= {"item": "text", "zip": "ignore", "big_id": "ignore", "comma": "ignore"}
    db("CREATE VIEW all_sales AS SELECT *, sale AS n FROM sales")
    model = oml.train(
        oml.sync(table="all_sales"), "y", name="m", case_id="sale", roles=roles, **FAST
    )
    assert categories(model) == ["plain", "host", "day", "third"]
    assert {"sale", "shop", "twin", "numeral", "pair.has(3)", "item.has(3)"} < set(features(model))
    assert model.left_out["zip"] == "its role is 'ignore'"
    assert db.value("SELECT options -> 'roles' FROM oml.jobs WHERE model = 'm'") == roles

    db("CREATE TABLE dirty AS TABLE all_sales")
    db("UPDATE dirty SET numeral = (ARRAY['n/a', '1e999', ' 7 ', '', '-.5e1'])[n] WHERE n < 6")
    found = awkward.answers(db, "m", "dirty", awkward.odd_settings(db, np.random.default_rng(0)))
    awkward.assert_all_equal(found, found["arrays"])


def test_the_command_line_takes_roles(db):
    arguments = ["train", "c", "sales", "--target", "y", "--role", "plain=ignore", "--parallel=1"]
    result = CliRunner().invoke(
        app, [*arguments, "--algorithms=dt", "--max-trials=1", "--dsn", db.dsn()]
    )
    assert result.exit_code == 0, result.output
    assert oml.load("c").left_out["plain"] == "its role is 'ignore'"


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"zap": "category"}, "no column 'zap'"),
        ({"zip": "categorical"}, "no role 'categorical' for 'zip'. Choose from: number"),
        (["zip"], "roles takes a dict"),
        ({"y": "category"}, "takes no role"),
        ({"zip": "text"}, "type int4, which cannot take the role 'text'"),
        ({"place": "category"}, "type point, which cannot"),
        ({"item": "number"}, "holds 'item 0'"),
    ],
)
def test_bad_roles_are_named(db, roles, message):
    with pytest.raises(oml.Error, match=message):
        oml.train(oml.sync(table="sales"), "y", roles=roles, **FAST)


@pytest.mark.slow
def test_citext_is_one_level_and_one_class_in_any_case(db):
    spelled = "(ARRAY['No', 'Yes', 'No', 'Yes', 'NO', 'yes'])[n % 6 + 1]::citext"
    db(f"CREATE TABLE cased AS SELECT n, {spelled} AS x, {spelled} AS y {SERIES}")
    frame = oml.sync(table="cased")
    model = oml.train(frame, "y", name="cased", case_id="n", **FAST)
    assert (model.classes, sorted(features(model)["x"].levels)) == (["No", "Yes"], ["no", "yes"])
    assert db.value("SELECT bool_and(cased_predict(c) = y) FROM cased c")
    assert model.evaluate(frame).metrics["accuracy"] == 1


@pytest.mark.parametrize(
    ("target", "classes"),
    [
        ("(enum_range(NULL::mood))[n % 3 + 1]", ("low", "fine", "high")),
        ("n % 3 * 7 - 2", ("-2", "5", "12")),
    ],
)
def test_classes_keep_their_natural_order(db, target, classes):
    model = oml.train(oml.sync(query=f"SELECT n % 3 AS x, {target} AS y {SERIES}"), "y", **FAST)
    assert model._scorer.predictor.target.classes == classes


@pytest.mark.parametrize(
    "target", ["(n % 3)::char(4)", "md5((n % 3)::text)::uuid", "(n % 3 || 'x')::shorter_text"]
)
def test_padded_uuid_and_domain_labels(db, target):
    db(f"DROP TABLE IF EXISTS labels; CREATE TABLE labels AS SELECT n % 3 x, {target} y {SERIES}")
    frame = oml.sync(table="labels")
    model = oml.train(frame, "y", task="classification", **FAST)
    assert db.value(f"SELECT bool_and({model.name}_predict(l) = y) FROM labels l")
    db("DROP TABLE IF EXISTS labelled")
    model.apply(frame, "labelled")
    assert db.value("SELECT bool_and(prediction = y) FROM labelled")


@pytest.mark.slow
def test_levels_past_the_limit_share_a_code(db):
    db(
        "CREATE TABLE skus AS SELECT n, 'sku' || n % 11000 AS sku, n % 11000 % 2 = 0 AS y"
        " FROM generate_series(1, 44000) AS n"
    )
    model = oml.train(oml.sync(table="skus"), "y", case_id="n", **FAST)
    assert len(features(model)["sku"].levels) == 10_000
    assert model.metrics["roc_auc"] > 0.95


def test_money_scores_alike_in_every_locale(db):
    if not (locales := awkward.currencies(db)):
        pytest.skip("The server has no locale with another currency.")
    db(f"CREATE TABLE prices AS SELECT n, (n * 7.25 - 99)::money AS x, n > 200 AS y {SERIES}")
    oml.train(oml.sync(table="prices"), "y", name="prices", case_id="n", **FAST)
    expected = awkward.answers(db, "prices", "prices", {})["arrays"]
    for locale in locales:
        found = awkward.answers(db, "prices", "prices", {"lc_monetary": locale})
        awkward.assert_all_equal(found, expected)


@pytest.mark.parametrize("unit", ["2.5::money", "interval '2.5 s'"])
def test_money_and_intervals_are_regression_targets(db, unit):
    frame = oml.sync(query=f"SELECT n % 4 AS x, n % 4 * {unit} AS y {SERIES}")
    model = oml.train(frame, "y", **FAST)
    assert model.predict(frame)["PREDICTION"].pull()[:2] == pytest.approx([2.5, 5], abs=0.1)
    assert model.evaluate(frame).metrics["r2"] > 0.99


def test_a_pushed_column_of_nulls_has_any_type(db):
    frame = oml.sync(table="sales")[["plain", "item", "day", "pair", "y"]]
    model = oml.train(frame, "y", name="gaps", **FAST)
    blank = oml.push(pd.DataFrame({"plain": [None], "item": [np.nan], "day": None, "pair": None}))
    expected = db.value(
        "SELECT gaps_probability(s, 'true') FROM jsonb_populate_record(NULL::sales, '{}') AS s"
    )
    assert model.predict_proba(blank)["PROBABILITY_OF_true"].pull() == [expected]
    applied = model.apply(blank, "blank_scores")["confidence"].pull()
    assert applied == pytest.approx([max(expected, 1 - expected)])


@pytest.mark.parametrize("source", ["LOWER_TABLE", "LOWER_VIEW"])
def test_a_model_of_an_upper_case_proxy_scores_its_table(db, source):
    db(f"CREATE TABLE IF NOT EXISTS lower_table AS SELECT n % 5 AS x, n % 5 > 2 AS y {SERIES}")
    db("CREATE OR REPLACE VIEW lower_view AS TABLE lower_table")
    name = source.lower()
    model = oml.train(oml.sync(table=source), "Y", name=name, **FAST)
    assert model.features == ["X"]
    for row in ("r", "to_jsonb(r)", "jsonb_build_object('X', x)"):
        assert db.value(f"SELECT bool_and({name}_predict({row}) = y) FROM {name} r")


def test_an_integer_widened_to_numeric_cannot_abort_scoring(db):
    db(f"CREATE TABLE grown AS SELECT n, n % 9 AS x, n % 3 AS shop_id, n % 9 > 3 AS y {SERIES}")
    oml.train(oml.sync(table="grown"), "y", name="grown", case_id="n", **FAST)
    before = awkward.answers(db, "grown", "grown", {})["row"]
    db("ALTER TABLE grown ALTER x TYPE numeric, ALTER shop_id TYPE numeric(9, 2)")
    db("UPDATE grown SET x = (ARRAY[1e400, 1e-400, 'NaN', 'Infinity'])[n] WHERE n < 5")
    found = awkward.answers(db, "grown", "grown", {})
    awkward.assert_all_equal(found, [*found["arrays"][:4], *before[4:]])


def test_a_missing_document_column_is_named(db):
    db(f"CREATE TABLE docs AS SELECT jsonb_build_object('a', n % 2) AS doc, n % 2 AS y {SERIES}")
    model = oml.train(oml.sync(table="docs"), "y", name="docs", **FAST)
    with pytest.raises(oml.Error, match="lacks: 'doc'"):
        model.predict(oml.sync(table="sales"))
    for row in ("s", "to_jsonb(s)"):
        with pytest.raises(psycopg.Error, match=r'column "doc" not found|needs: doc'):
            db(f"SELECT docs_predict({row}) FROM sales s")


def test_features_with_one_name_are_told_apart(db):
    query = f"""SELECT jsonb_build_object('a.b', n % 2, 'a', jsonb_build_object('b', n % 3)) AS j,
        n % 5 AS "j.a.b", n % 2 AS y {SERIES}"""
    model = oml.train(oml.sync(query=query), "y", keep="j", **FAST)
    profiles = model._version.summary.details["profile"]
    assert sorted(profiles[name]["max"] for name in features(model)) == [1, 2, 4]


def test_json_is_searched_to_its_stated_depth(db):
    def nested(depth):
        return f"""(repeat('{{"k":', {depth}) || n % 2 || repeat('}}', {depth}))::jsonb"""

    columns = f"{nested(MAX_JSON_DEPTH)} AS deep, {nested(MAX_JSON_DEPTH + 1)} AS deeper"
    query = f"SELECT {columns}, {nested(500)} AS abyss, n % 2 AS y {SERIES}"
    model = oml.train(oml.sync(query=query), "y", **FAST)
    assert (model.features, model.metrics["accuracy"]) == (["deep"], 1)
    assert model.left_out["deeper"].startswith("no key within 16 levels")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            "array_fill(n::real, '{4097}') AS v, n % 2 AS y",
            "4,097 elements, and the limit is 4,096",
        ),
        (
            ", ".join(f"array_fill(n::real, '{{4000}}') AS {v}" for v in "abc") + ", n % 2 AS y",
            "limit of 10,000 features; 'a' alone gives 4,001",
        ),
        (
            "n % 7 AS x, 'c' || generate_series(n % 200 * 6, n % 200 * 6 + 5) AS y",
            "over 1000 classes",
        ),
    ],
)
def test_input_past_a_limit_is_refused(db, columns, message):
    with pytest.raises(oml.Error, match=message):
        oml.train(oml.sync(query=f"SELECT {columns} {SERIES}"), "y", **FAST)


@pytest.mark.slow
def test_a_text_is_split_once_a_row(db):
    note = "'word' || n % 20 || ' of ' || md5(n::text)"
    db(f"CREATE TABLE notes AS SELECT n, {note} AS note, n % 2 AS y {SERIES}")
    db("CREATE FUNCTION counted(text) RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN"
       " PERFORM nextval('calls'); RETURN $1; END $$; CREATE SEQUENCE calls")  # fmt: skip
    db("CREATE VIEW counted_notes AS SELECT n, counted(note) AS note FROM notes")
    model = oml.train(oml.sync(table="notes"), "y", case_id="n", **FAST)
    assert len(features(model)) > 20
    frame = oml.sync(view="counted_notes")
    model.apply(frame, "note_scores")
    model.predict(frame).pull()
    # Each of the two may read the note for its length and for its words.
    assert db.value("SELECT last_value FROM calls") <= 2 * 2 * 400
