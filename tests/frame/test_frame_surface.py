"""OML4Py's own conventions: names, shapes and arguments that pandas has no word on."""

import datetime
import gc

import pandas as pd
import pytest
from psycopg.conninfo import conninfo_to_dict

import oml_pg as oml
from oml_pg.db import leases
from oml_pg.db.session import current_session

PEOPLE = pd.DataFrame(
    {
        "ID": [1, 2, 3, 4, 5],
        "GENDER": ["M", "F", "F", None, "M"],
        "HAND": ["L", "R", "R", "R", "R"],
        "SPEED": [40.5, 30.0, 50.0, None, 20.0],
    }
)


@pytest.fixture
def people(db):
    return oml.create(PEOPLE, "PEOPLE")


def test_connect_takes_oracle_s_keywords(db):
    where = conninfo_to_dict(db.dsn())
    host, port = where["host"], where["port"]
    oml.disconnect()
    assert not oml.isconnected(check_automl=True)
    for connect in (
        lambda: oml.connect("bob", "pw", host, port, service_name=db.name, automl=True),
        lambda: oml.connect(user="bob", host=host, port=port, sid=db.name, sslmode="disable"),
        lambda: oml.connect("bob", "p w'", dsn=db.dsn(), automl="pool"),
        lambda: oml.connect("bob", dsn=f"replaced:{port}/{db.name}", host=host),
        lambda: oml.connect(db.dsn("bob")),
    ):
        connect()
        assert oml.isconnected(check_automl=True)
        found = oml.cursor().execute("SELECT current_user, current_database()").fetchone()
        assert found == ("bob", db.name)
    for arguments in ({"wallet": "w"}, {"dsn": "(DESCRIPTION=hunter2"}, {"encoding": "latin1"}):
        with pytest.raises(oml.Error, match=r"'wallet'|malformed|UTF-8") as caught:
            oml.connect("bob", "hunter2", **arguments)
        assert "hunter2" not in str(caught.value)


def test_disconnect_can_leave_pushed_tables(db):
    kept = oml.push(PEOPLE)
    oml.disconnect(cleanup=False)
    assert len(db.objects()) == 1
    with pytest.raises(oml.Error, match="closed"):
        kept.pull()


def test_the_cursor_s_settings_reach_no_proxy(people):
    with oml.cursor() as cursor:
        cursor.execute('DELETE FROM "PEOPLE" WHERE "ID" = %s', [5])
        cursor.execute("SET search_path = nowhere")
    assert len(oml.sync(table="PEOPLE")) == 4
    oml.disconnect()
    assert cursor.connection.closed


def test_dir_and_ds(people):
    speed, local = people["SPEED"], people.pull()  # noqa: F841
    assert oml.dir() == ["people", "speed"]
    with pytest.raises(oml.Error, match="materialize"):
        oml.ds.save({"people": people}, "store")


def test_upper_case_names(db, people):
    db('CREATE SCHEMA SH; CREATE TABLE SH.SALES AS SELECT 1 AS CUST_ID, 2 AS "Mixed"')
    assert oml.sync("SH", table="SALES").pull().columns.tolist() == ["CUST_ID", "Mixed"]
    assert oml.sync("sh", table="sales").columns == ["cust_id", "Mixed"]
    assert (
        oml.sync("OMLUSER", table="PEOPLE").shape == oml.sync("ANN", table="PEOPLE").shape == (5, 4)
    )
    with pytest.raises(oml.Error, match="schema 'HR' does not exist"):
        oml.sync("HR", table="PEOPLE")
    with pytest.raises(oml.Error, match="Did you mean 'sales'"):
        oml.drop(table="SALES", schema="SH")
    db('CREATE TABLE sh."SALES" AS SELECT 1 AS other')
    assert oml.sync("SH", table="SALES").columns == ["other"]


def test_a_query_may_leave_upper_case_names_unquoted(people):
    frame = oml.sync(
        query="select 'é people' AS NOTE, p.gender, COUNT(*) AS TOTAL from omluser.people p"
        " where SPEED > 25 /* speed */ group by GENDER order by 2"
    )
    assert frame.pull(aslist=True) == [("é people", "F", 2), ("é people", "M", 1)]
    assert frame["TOTAL"].pull() == [2, 1]
    with pytest.raises(oml.Error, match='column "sped" does not exist'):
        oml.sync(query="SELECT ID, SPED FROM PEOPLE")


def test_regex_match(db, people):
    db("CREATE TABLE pets (a int); CREATE TABLE shops (a int); CREATE VIEW pv AS TABLE pets")
    pushed = oml.push(PEOPLE)
    assert list(oml.sync(table="^P", regex_match=True)) == ["PEOPLE", "PETS"]
    assert list(oml.sync(table=".", regex_match=True)) == ["PEOPLE", "pets", "shops"]
    assert oml.sync(view="p", regex_match=True)["pv"].shape == (0, 1)
    assert len(pushed) == 5


def test_tuples_types_and_comments(db):
    rows = [(2**60 + 1, 1.5, "a", b"\0", True), (None, None, None, None, False)]
    assert oml.push(rows).pull(aslist=True) == rows
    types = ["NUMBER(20)", "binary_float", "VARCHAR2(3 CHAR)", "RAW(1)", "NUMBER(1)"]
    frame = oml.create(rows, "t", dbtypes=types, comments={"COL2": "it's"})
    assert frame.pull(aslist=True) == rows
    assert db.column(
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute"
        " WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum"
    ) == ["numeric(20,0)", "real", "character varying(3)", "bytea", "numeric(1,0)"]
    assert db.value("SELECT col_description('t'::regclass, 2)") == "it's"
    for dbtypes, message in [
        ({"COL3": "text); DROP TABLE t; --"}, "unknown type"),
        ({"COL9": "CLOB"}, "names no column"),
        (["CLOB"], "all 5 columns"),
        ({"COL2": "INTEGER"}, "1.5"),
    ]:
        with pytest.raises(oml.Error, match=message):
            oml.create(rows, "u", dbtypes=dbtypes)
    oml.disconnect()
    assert db.objects() == ["t"]


def test_append_adds_all_rows_or_none(people):
    more = pd.DataFrame({"HAND": ["L", "R"], "ID": [6.0, None]})
    assert oml.create(more, "PEOPLE", append=True)["ID"].pull() == [1, 2, 3, 4, 5, 6, None]
    assert oml.create([(8, "F", "L", 1)], "PEOPLE", append=True).tail(1)["SPEED"].pull() == [1]
    with pytest.raises(oml.Error, match=r"9\.5"):
        oml.create(pd.DataFrame({"ID": [9, 9.5]}), "PEOPLE", append=True)
    assert len(people) == 8
    assert len(oml.create(more, "new", append=True)) == 2


def test_classes(db):
    row = (1.5, 1, "a", True, b"ab", datetime.datetime(2020, 1, 2), datetime.timedelta(-1, 5))
    frame = oml.push([row])
    classes = [
        oml.Float,
        oml.Integer,
        oml.String,
        oml.Boolean,
        oml.Bytes,
        oml.Datetime,
        oml.Timedelta,
    ]
    assert frame.dtypes.tolist() == [type(frame[name].head()) for name in frame] == classes
    assert frame.pull(aslist=True) == [row]
    chosen = [oml.core.string.String, oml.Float]
    assert frame.select_types(chosen).columns == ["COL1", "COL2", "COL3"]
    assert frame.select_types(chosen, exclude=oml.Integer).columns == ["COL1", "COL3"]
    assert frame.select_types(exclude=classes[1:]).columns == ["COL1"]
    assert frame.describe(include=[oml.String, oml.Bytes]).loc["top"].tolist() == ["a", b"ab"]
    assert frame["COL5"].len().pull() == [2]
    assert len(frame[(frame["COL5"] == b"ab") & (frame["COL7"] == row[6])]) == 1
    assert type(frame["COL2"] / 2) is oml.Float


def test_types_without_a_class_can_be_sorted_grouped_and_split(db):
    db("CREATE TYPE mood AS ENUM ('sad', 'glad')")
    frame = oml.sync(
        query="SELECT m::mood, '{}'::json AS j, md5(m)::uuid AS u, 1.25 AS n"
        " FROM unnest('{sad,glad,sad}'::text[]) AS m"
    )
    assert frame.drop_duplicates().sort_values(["j", "m"])["m"].pull() == ["glad", "sad"]
    assert frame.crosstab("j", "m", pivot=True).pull(aslist=True) == [("{}", 1, 2)]
    assert len(frame[(frame["m"] != "other") & (frame["u"] != "x")]) == 3
    assert sum(map(len, frame.split(strata_cols=frame.columns))) == 3
    assert (frame["n"] * 2 + 1).round(1).pull() == [3.5] * 3


def test_rename_changes_this_handle_only(people):
    earlier = people.head()
    assert people.rename({"ID": "HAND", "HAND": "ID"}) is people
    assert people.columns == ["HAND", "GENDER", "ID", "SPEED"]
    assert people["HAND"].pull() == earlier["ID"].pull() == [1, 2, 3, 4, 5]
    assert people.rename(list("abcd")).columns == list("abcd")


def test_concat_names(people):
    ids, speed = people[["ID"]], people["SPEED"]
    assert ids.concat([speed * 2, speed]).columns == ["ID", "COL2", "SPEED"]
    assert ids.concat({"fast": speed > 35, "old_": ids}).columns == ["ID", "fast", "old_ID"]
    assert speed.concat(people, auto_name=True).columns == ["SPEED", *PEOPLE.columns[:3], "SPEED5"]
    assert ids.concat(speed.cut(2)).columns == ["ID", "Bin(SPEED)"]
    assert people[:, ["ID", "ID"]].head(1).pull(aslist=True) == [(1, 1)]


def test_merge_names(people):
    left, right = people[["ID", "HAND"]], people[["ID", "SPEED"]]
    assert left.merge(right, on="ID").columns == ["ID", "HAND_l", "SPEED_r"]
    assert left.merge(right, left_on="ID", right_on="SPEED").columns[::2] == ["ID_l", "ID_r"]
    assert left.merge(right).shape == (25, 4)
    twice = left.merge(right, on="ID").merge(right.merge(left, on="ID"), on="ID", how="full")
    assert twice.head(1).pull(aslist=True) == [(1, "L", 40.5, 40.5, "L")]
    assert len(left.append(left, all=False)) == 5


def test_crosstab_and_pivot_names(people):
    wide = people.crosstab("HAND", "GENDER", margins=True, pivot=True)
    assert wide.columns == ["HAND", "count_(F)", "count_(M)", "count_(None)", "count_(All)"]
    assert wide.pull(aslist=True) == [("L", 0, 1, 0, 1), ("R", 2, 1, 1, 4), ("All", 2, 2, 1, 5)]
    means = people.crosstab(
        people["HAND"], values="SPEED", aggfunc=oml.DataFrame.mean, rownames="H"
    )
    assert means.columns == ["H", "mean(SPEED)"]
    both = people.pivot_table("HAND", "GENDER", "SPEED", [oml.DataFrame.max, oml.DataFrame.min])
    assert both.columns[1:] == [f"{f}(SPEED)_({g})" for f in ("max", "min") for g in "FM"]
    assert "mean(SPEED)_(None)" in people.pivot_table("HAND", "GENDER", dropna=False).columns
    assert people.groupby("HAND").agg({"ID": ["min", "max"]}).columns[1:] == ["min(ID)", "max(ID)"]
    long = people.assign(note="é" * 60).crosstab("HAND", "note", pivot=True)
    assert long.pull()[f"count_({'é' * 60})"].tolist() == [1, 4]


def test_stored_copies(db, people):
    copy, view = people.materialize(), people[["ID"]].create_view("ids")
    table = people["ID"].materialize("kept")
    db('DELETE FROM "PEOPLE" WHERE "ID" > 2')
    assert [len(each) for each in (copy, table, view, people.create_view())] == [5, 5, 2, 2]
    joined = people.merge(copy, on="ID").crosstab("HAND_r").append(people.crosstab("HAND"))
    del copy
    gc.collect()
    leases._renewers[current_session()]._renew()
    assert len(joined) == 4
    oml.disconnect()
    assert db.objects() == ["PEOPLE", "ids", "kept"]


def test_the_display_escapes_and_stops_early(db):
    frame = oml.sync(
        query="""SELECT '<script>' AS "<b>", 1 / (n - 50) FROM generate_series(1, 99) n"""
    )
    html = frame._repr_html_()
    assert html.count("&lt;script&gt;") == repr(frame).count("<script>") == 10
    assert "<script>" not in html and "<b>" not in html


def test_nothing_runs_before_a_result_is_asked_for(db, people):
    db('DROP TABLE "PEOPLE"')
    frame = people.dropna().sort_values("ID").tail().merge(people, on="ID").drop_duplicates()
    frame = frame.assign(total=frame["ID"].cumsum(), bin=frame["ID"].cut([0, 9])).sample(0.5)
    frame = frame.split(strata_cols="bin")[0].append(frame).groupby("bin").mean().crosstab("bin")
    with pytest.raises(oml.Error, match="does not exist"):
        frame.pull()


def test_a_long_chain_of_formulas_stays_small(people):
    speed, hand = people["SPEED"], people["HAND"]
    for _ in range(30):
        speed, hand = ((speed * speed).sqrt() / 1).round(1), hand.replace(["L", "R"], ["R", "L"])
    assert speed.fillna(0).pull() == PEOPLE["SPEED"].fillna(0).tolist()
    assert hand.pull() == PEOPLE["HAND"].tolist()


def test_bad_arguments_are_named(people):
    for call, message in [
        (lambda f: f["HAND"] + 1, "does not apply to 'HAND'"),
        (lambda f: f["HAND"] > 1, "do not go together"),
        (lambda f: f["HAND"].mean(), "holds strings"),
        (lambda f: f["ID"] + PEOPLE["ID"], "type Series cannot"),
        (lambda f: f.concat(f["ID"]), "auto_name"),
        (lambda f: f.concat(PEOPLE), "oml.push"),
        (lambda f: f.merge(f, on="ID", suffixes=("", "")), "suffixes that differ"),
        (lambda f: f.merge(f, left_on="ID"), "equally many"),
        (lambda f: f.merge(f, how="lef"), "Did you mean 'left'"),
        (lambda f: f.append(f[["ID"]]), "by position"),
        (lambda f: f.rename({"ID": "HAND"}), "2 columns named 'HAND'"),
        (lambda f: f["HAND"].replace(["L"], [1]), "default="),
        (lambda f: f.fillna("x", columns="SPEED"), "do not go together"),
        (lambda f: f.sample(0.5, 2), "either frac"),
        (lambda f: f.KFold(1), "2 or more"),
        (lambda f: f.split((0.9, 0.2)), "sum to 1"),
        (lambda f: f.tail(-1), "0 or more"),
        (lambda f: f.sort_values(["ID"], [True, False]), "ascending"),
        (lambda f: f.crosstab("HAND", values="ID"), "aggfunc"),
        (lambda f: f.groupby("HAND").agg(lambda x: x), "no aggregate"),
        (lambda f: f["ID"].cut([3, 1]), "monotonically"),
        (lambda f: f.select_types(["float"]), "oml.Float"),
        (lambda f: f.materialize("PEOPLE"), "exists already"),
        (lambda f: f[0:2], "head and tail"),
    ]:
        with pytest.raises(oml.Error, match=message):
            call(people)
