"""A column is read for what it holds, alike in training and in every way of scoring."""

import awkward
import numpy as np
import psycopg
import pytest
from function_bodies import numbers_in_functions
from tables import QUICK

import oml_pg as oml
from oml_pg.features.expressions import feature_sql
from oml_pg.frame.plan import raw, render
from oml_pg.frame.proxy import plan_of

FAST = {**QUICK, "parallel": 1}
# By column: as it is written, and with its proper type. k is a whole number and t a timestamp.
COLUMNS = {
    "price": ("to_char(k * 7.25, 'FM$9,990.00')", "k * 7.25"),
    "comma": ("k || ',25 €'", "k + 0.25"),
    "power": ("k || '.5 bhp'", "k + 0.5"),
    "iso": ("to_char(t, 'YYYY-MM-DD')", "t::date"),
    "zoned": ("to_char(t + '2 h', 'YYYY-MM-DD\"T\"HH24:MI:SS+02:00')", "t"),
    "british": ("to_char(t, 'DD/MM/YYYY')", "t::date"),
    "american": ("to_char(t, 'FMMM/FMDD/YYYY FMHH12:MI AM')", "t"),
    "named": ("to_char(t, 'Mon DD, YYYY')", "t::date"),
    "clock": ("to_char(t, 'HH24:MI')", "t::time"),
    "packed": ("to_char(t, 'YYYYMMDD')::int", "t::date"),
    "milli": ("extract(epoch FROM t)::int8 * 1000", "t"),
    "ticks": ("extract(epoch FROM t)::int8::text", "t"),
}
OTHERS = """to_char(n % 12 * 83, 'FM00000') AS zip, n % 7 / 2.0 AS amount, n % 3 = 0 AS flag,
    date '2024-01-01' + n % 9 AS day, (ARRAY['质量很好', '物流很慢'])[1 + n % 2] || n AS review,
    (ARRAY['Zürich', 'ZÜRICH', 'Zürich ', 'Bern', ' bern', 'Bern', 'Chur'])[1 + n % 7] AS city,
    (ARRAY['True', 'False', 'unsure'])[1 + n % 2 + (n > 280)::int] AS answer,
    n % 50 || (ARRAY[' kg', ' lb'])[1 + n % 2] AS mass,
    jsonb_build_object('a', (ARRAY['x', 'X', 'y'])[1 + n % 3]) AS doc,
    k / 99.0 + n % 12 * 5 % 7 + n % 7 + sin(n) AS y"""
ROWS = """FROM generate_series(1, 300) n, mod(n * 37, 401) k,
    LATERAL (SELECT timestamp '2023-01-01' + k * interval '29 h 7 min') AS moments (t)"""


@pytest.fixture(scope="module")
def db(module_db):
    for place, table in enumerate(["written", "typed"]):
        listed = ", ".join(f"{forms[place]} AS {name}" for name, forms in COLUMNS.items())
        module_db(f"CREATE TABLE {table} AS SELECT n, {listed}, {OTHERS} {ROWS}")
    return module_db


@pytest.fixture(scope="module")
def model(db):
    return oml.train(oml.sync(table="written"), "y", name="m", case_id="n", **FAST)


def features(model):
    return {feature.name: feature for feature in model._scorer.predictor.features}


def inputs(db, model, table):
    rows, columns = plan_of(oml.sync(table=table))
    own = {name: f for name, f in features(model).items() if f.column in COLUMNS}
    query = render(rows.select(*map(raw, feature_sql(list(own.values()), columns))))
    return dict(zip(own, map(sorted, zip(*db(query), strict=True)), strict=True))


@pytest.mark.slow
def test_written_columns_give_the_features_of_typed_ones(db, model):
    typed = oml.train(oml.sync(table="typed"), "y", case_id="n", **FAST)
    assert inputs(db, model, "written") == inputs(db, typed, "typed")
    assert set(model.features) >= set(COLUMNS)
    moments = {name for name, feature in features(model).items() if feature.is_moment}
    assert moments == {"day", *COLUMNS} - {"price", "comma", "power", "clock"}
    assert {"zip", "zip.number", "mass.unit", "review.contains(好)"} < set(features(model))


def test_it_says_what_was_done(model):
    said = {one["message"] for one in model.findings if one["kind"] == "reading"}
    assert {
        "'price', 'power' are read as numbers",
        "'british' is read as dates with the day first",
        "'milli' is read as times, in milliseconds since 1970",
        "'zip' is read as numbers and as a category",
        "'city', 'doc' are read as a category in which case and outer spaces do not count",
    } < said
    assert "'british' is read as dates" in repr(model)


def test_a_new_spelling_is_the_known_level(db, model):
    assert features(model)["city"].levels == ("Bern", "Zürich", "Chur")
    query = "SELECT m_predict(to_jsonb(w) || jsonb_build_object('city', %s::text)) FROM written w"
    known, *same, other = (
        db.value(f"{query} WHERE n = 1", [city]) for city in ("Zürich", "zürich\t", "ZÜRICH", "Zug")
    )
    assert same == [known] * 2 != [other] * 2
    assert (
        db.value("SELECT new_level_rate FROM oml.drift('m', 'written') WHERE feature = 'city'") == 0
    )


def test_every_way_scores_alike_and_no_value_fails(db, model, tmp_path):
    db("CREATE TABLE dirty AS SELECT * FROM written WHERE n <= 12")
    strays = ["2023-02-30", "25:61", "1e999", "1e-999", "31/02/2024", "", "n/a", "9" * 400, None]
    texts = [name for name in [*COLUMNS, "zip", "mass"] if name not in ("packed", "milli")]
    for n, stray in enumerate(strays, 1):
        changes = ", ".join(f"{name} = %(stray)s" for name in texts)
        db(f"UPDATE dirty SET {changes} WHERE n = {n}", {"stray": stray})
    db("UPDATE dirty SET packed = 20230230, milli = -9223372036854775807 WHERE n = 1")
    found = awkward.answers(db, "m", "dirty", awkward.odd_settings(db, np.random.default_rng(1)))
    oml.export_model("m", tmp_path / "m.oml")
    oml.import_model(tmp_path / "m.oml", "copy")
    found["imported"] = db.column("SELECT copy_predict(d) FROM dirty d ORDER BY n")
    awkward.assert_all_equal(found, found["arrays"])
    assert db("SELECT m_explain(d) FROM dirty d") == db(
        "SELECT m_explain(to_jsonb(d)) FROM dirty d"
    )
    assert numbers_in_functions(db) == set()
    assert not db("SELECT FROM pg_proc WHERE prosrc ~* 'zürich|chur|好|00083'")


def test_drift_sees_none_in_the_training_rows(db, model):
    in_sql = dict(db("SELECT feature, psi FROM oml.drift('m', 'written')"))
    in_python = oml.load("m").drift(oml.sync(table="written")).set_index("feature")["psi"]
    assert in_sql == in_python.to_dict()
    assert "british" in in_sql and "british.dow" not in in_sql
    assert max(in_sql.values()) == pytest.approx(0, abs=1e-6)


def scores(db, table):
    found = awkward.answers(db, "m", table, {})
    found["oml.predict"] = db.column(
        f"SELECT (oml.predict('m', t) -> 'prediction')::float8 FROM {table} t ORDER BY n"
    )
    db(f"DROP TABLE scores; CALL oml.apply('m', '{table}', 'scores')")
    return found | {"oml.apply": db.column("SELECT prediction FROM scores ORDER BY n")}


def copy_with(db, changes):
    db("DROP TABLE IF EXISTS apart; CREATE TABLE apart AS SELECT * FROM written WHERE n <= 12")
    db(changes)


@pytest.mark.parametrize(
    "changes",
    [
        "zip TYPE int8 USING zip::int8, ALTER amount TYPE text, ALTER flag TYPE varchar,"
        " ALTER day TYPE text, ALTER iso TYPE date USING iso::date, ALTER milli TYPE text,"
        " ALTER price TYPE numeric USING price::money, ALTER clock TYPE time USING clock::time",
        "zip TYPE real USING zip::real, ALTER zoned TYPE timestamptz USING zoned::timestamptz,"
        " ALTER answer TYPE bool USING answer::bool,"
        " ALTER comma TYPE float8 USING translate(comma, ', €', '.')::float8",
    ],
)
def test_a_table_that_was_loaded_apart_scores_the_same(db, model, changes):
    copy_with(db, f"ALTER TABLE apart ALTER {changes}")
    expected = db.column("SELECT m_predict(w) FROM written w WHERE n <= 12 ORDER BY n")
    awkward.assert_all_equal(scores(db, "apart"), expected)


def test_an_empty_column_may_be_text(db, model):
    empty = ["amount", "flag", "day", "doc", "milli"]
    copy_with(db, f"UPDATE apart SET {', '.join(f'{name} = NULL' for name in empty)}")
    expected = db.column("SELECT m_predict(a) FROM apart a ORDER BY n")
    for name in empty:
        db(f"ALTER TABLE apart ALTER {name} TYPE text")
    db("UPDATE apart SET amount = 'N/A', day = '' WHERE n < 3")
    awkward.assert_all_equal(scores(db, "apart"), expected)


@pytest.mark.parametrize(
    ("change", "column", "trained"),
    [
        ("amount TYPE text USING '1,5'", "amount", "numeric"),
        ("day TYPE text USING 'soon'", "day", "date"),
        ("city TYPE int8 USING 1", "city", "text"),
        ("mass TYPE int8 USING 1", "mass", "text"),
    ],
)
def test_a_meaning_that_is_not_plain_names_the_column(db, model, change, column, trained):
    copy_with(db, f"ALTER TABLE apart ALTER {change}")
    message = f"column '?{column}'? has the type .* trained on {trained}"
    for row in ("a FROM apart a", "to_jsonb(a) FROM apart a", "a FROM (TABLE apart OFFSET 0) a"):
        with pytest.raises(psycopg.Error, match=message):
            db("SELECT m_predict({}) FROM {}".format(*row.split(" FROM ")))
    with pytest.raises(oml.Error, match=message):
        oml.load("m").predict(oml.sync(table="apart"))


def test_the_row_of_a_subquery_is_scored(db, model):
    calls = "SELECT m_predict(r), m_interval(r, 0.8), m_explain(r), oml.predict('m', r) FROM"
    expected = db(f"{calls} written r WHERE n < 4 ORDER BY n")
    assert db(f"{calls} (SELECT *, 1 AS more FROM written WHERE n < 4) r ORDER BY n") == expected
    common = "WITH r AS MATERIALIZED (SELECT * FROM written WHERE n < 4)"
    assert db(f"{common} {calls} r ORDER BY n") == expected
    with pytest.raises(psycopg.Error, match="lacks keys that the model needs: price"):
        db("SELECT m_predict(r) FROM (SELECT n, zip FROM written) r")


def test_whole_numbers_are_codes_only_where_their_order_means_little(db):
    query = """SELECT n, n % 30 AS kind, n % 23 AS size, n % 17 AS idle, 7e6 + n * 13 || '' tag,
                      sin(hashint4(n % 30)) + (n % 23 - 11) ^ 2 / 99 + sin(n * n) / 3 AS y
               FROM generate_series(1, 900) n"""
    for target in ("y", "y > 0.7"):
        rows = oml.sync(query=f"SELECT n, kind, size, idle, tag, {target} AS y FROM ({query}) q")
        model = oml.train(rows, "y", case_id="n", **FAST)
        assert list(features(model)) == ["kind", "kind.code", "size", "idle"]
        assert model.metrics.get("r2", model.metrics.get("roc_auc")) > 0.5
    for group, is_code in [("n / 9", True), ("n % 90", False)]:
        rows = oml.sync(query=f"SELECT {group} AS g, kind, size, y FROM ({query}) q")
        assert ("kind.code" in features(oml.train(rows, "y", group_column="g", **FAST))) == is_code


@pytest.mark.parametrize(
    "words",
    ["とても 高い 安い 配送 遅い 品質 でした サイズ", "สินค้า ราคา แพง จัดส่ง รวดเร็ว คุณภาพ มาก ขนาด"],
)
def test_text_without_spaces_is_learned(db, words):
    words, draw = words.split(), np.random.default_rng(0)
    texts = ["".join(draw.choice(words, 5)) for _ in range(400)]
    labels = [(words[2] in text) != (draw.random() < 0.1) for text in texts]
    db("DROP TABLE IF EXISTS notes")
    db(
        "CREATE TABLE notes AS SELECT unnest(%s::text[]) note, unnest(%s::bool[]) y",
        [texts, labels],
    )
    assert oml.train(oml.sync(table="notes"), "y", **FAST).metrics["roc_auc"] > 0.82


def test_the_time_column_may_be_text(db):
    scores = [
        oml.train(
            rows[["n", "british", "amount", "y"]], "y", case_id="n", **options, **FAST
        ).metrics
        for rows in (oml.sync(table="written"), oml.sync(table="typed"))
        for options in [{"time_column": "british", "time_gap": 7}]
    ]
    assert scores[0] == pytest.approx(scores[1])
