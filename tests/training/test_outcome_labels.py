"""The labels of an outcome, against pandas."""

import json
from datetime import timedelta

import pandas as pd
import psycopg
import pytest
from shops import START, add_rows, create_shop, labels, shop

import oml_pg as oml
from oml_pg.db.install import require_catalog
from oml_pg.db.session import current_session
from oml_pg.errors import DataError, NotFoundError, OptionError
from oml_pg.frame.proxy import plan_of
from oml_pg.outcomes.cases import Labeller
from oml_pg.outcomes.dates import training_dates
from oml_pg.outcomes.labels import CaseSample

CUSTOMERS, ORDERS = shop()
GONE = {"table": "orders", "within": "60 days", "measure": "none"}
WINDOW = pd.Timedelta(days=60)


@pytest.fixture(scope="module")
def db(module_db):
    create_shop(module_db, CUSTOMERS, ORDERS)
    require_catalog(current_session())
    module_db("""
        CREATE TABLE lines AS SELECT id AS order_id, amount / 2 AS price FROM orders, generate_series(1, 2);
        ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders;
        CREATE VIEW large AS SELECT * FROM orders WHERE amount > 50;
        CREATE TABLE loose AS SELECT customer_id AS buyer, placed_at AS paid, placed_at + '9 days' AS sent FROM orders;
        CREATE TABLE gifts AS SELECT customer_id AS giver, customer_id AS taker, placed_at FROM orders;
        ALTER TABLE gifts ADD FOREIGN KEY (giver) REFERENCES customers, ADD FOREIGN KEY (taker) REFERENCES customers;
    """)  # noqa: E501
    return module_db


def labeller(table="orders", within="60 days", source="customers", **given):
    return Labeller.open(*plan_of(oml.sync(table=source)), oml.outcome(table, within, **given))


def made(db, labeller, sample=CaseSample()):  # noqa: B008
    dates = training_dates(labeller.events, labeller.window, labeller.history)
    cases = db(labeller.query(labeller.events.entity_key, dates, sample))
    return sorted((id, pd.Timestamp(at), *rest) for id, at, *rest in cases)


def dates_of(cases):
    return sorted({at.tz_convert("UTC") for _, at, *_ in cases})


@pytest.mark.parametrize(
    ("measure", "entities", "within", "window"),
    [
        ("none", "active", "60 days", WINDOW),
        ("any", "all", timedelta(days=30), pd.Timedelta(days=30)),
        ("count", "active", "2 months", pd.DateOffset(months=2)),
        ("sum", "all", "1000 hours", pd.Timedelta(hours=1000)),
    ],
)
def test_labels_agree_with_pandas_in_any_time_zone(db, measure, entities, within, window):
    db("SET TimeZone = 'America/Sao_Paulo'")
    column = "amount" if measure == "sum" else None
    cases = made(db, labeller(within=within, measure=measure, entities=entities, column=column))
    dates = dates_of(cases)
    assert cases == labels(CUSTOMERS, ORDERS, dates, window, measure, entities)
    (step,) = set(pd.Series(dates).diff().dropna())
    assert dates[-1] + window <= ORDERS.placed_at.max() < dates[-1] + 1.3 * step + window
    assert dates[0] < ORDERS.placed_at.min() + 2 * step


def test_events_may_be_two_hops_away_a_view_a_frame_or_joined_by_name(db):
    orders = oml.sync(table="orders")
    large, late = ORDERS[ORDERS.amount > 50], ORDERS.placed_at + pd.Timedelta(days=9)
    on = {"on": {"buyer": "id"}}
    for events, given, expected in [
        ("lines", {"measure": "sum", "column": "price"}, ORDERS),
        ("large", {"measure": "count"}, large),
        (orders[orders["amount"] > 50][["amount"]], {"measure": "count"}, large),
        ("loose", {"measure": "count", "time_column": "paid", **on}, ORDERS),
        ("loose", {"measure": "count", **on}, ORDERS.assign(placed_at=late)),
    ]:
        cases = made(db, labeller(events, **given))
        assert cases == labels(CUSTOMERS, expected, dates_of(cases), WINDOW, given["measure"])


def copy_of_orders(db, name, rows, time_type="timestamptz"):
    db(f"""CREATE TABLE {name} (id integer, customer_id integer REFERENCES customers,
                                placed_at {time_type}, amount numeric)""")
    add_rows(db, name, rows)
    return name


def test_stray_dates_open_no_window_and_later_runs_keep_the_earlier_dates(db):
    strays = ORDERS.head(5).assign(
        placed_at=["1970-01-01", "2022-04-01", "2024-05-05", "2999-01-01", "infinity"]
    )
    whole = made(db, labeller())
    with_strays = labeller(copy_of_orders(db, "strays", pd.concat([ORDERS, strays])))
    assert dates_of(made(db, with_strays)) == dates_of(whole) and with_strays.history.n_later == 4
    earlier = ORDERS[ORDERS.placed_at < START + pd.Timedelta(days=300)]
    assert set(made(db, labeller(copy_of_orders(db, "earlier", earlier)))) < set(whole)


def test_the_last_day_of_a_date_column_may_not_be_over(db):
    by_day = ORDERS.assign(placed_at=ORDERS.placed_at.dt.floor("D"))
    latest = dates_of(made(db, labeller()))[-2]
    for name, n_days, is_closed in (("open_day", 59, False), ("closed_day", 60, True)):
        last = by_day.head(1).assign(placed_at=latest + pd.Timedelta(days=n_days))
        rows = pd.concat([by_day[by_day.placed_at < latest + pd.Timedelta(days=n_days)], last])
        cases = made(db, labeller(copy_of_orders(db, name, rows, "date"), measure="count"))
        assert (latest in dates_of(cases)) == is_closed
        assert cases == labels(CUSTOMERS, rows, dates_of(cases), WINDOW, "count")


def test_a_sample_is_bounded_and_part_of_every_larger_one(db):
    made_by = labeller(within="8 days")
    whole, dates = (
        made(db, made_by),
        training_dates(made_by.events, made_by.window, made_by.history),
    )
    assert made_by.count_cases(dates) == (len(whole), len({case[0] for case in whole}))
    small, large = (
        made(db, made_by, CaseSample.of(*made_by.count_cases(dates), most)) for most in (500, 4000)
    )
    assert set(small) < set(large) < set(whole)
    assert 350 < len(small) < 650 and 3200 < len(large) < 4800


def test_rows_that_exist_before_their_event_count_from_their_creation(db):
    db("""CREATE TABLE subscriptions AS
          SELECT customer_id, min(placed_at) AS created_at,
                 CASE WHEN customer_id % 2 = 0 THEN max(placed_at) END AS cancelled_at
          FROM orders GROUP BY 1;
          ALTER TABLE subscriptions ADD FOREIGN KEY (customer_id) REFERENCES customers""")
    found = labeller("subscriptions", time_column="cancelled_at")
    cases, stored = made(db, found), db("TABLE subscriptions")
    live = oml.sync(table="subscriptions")
    filtered = labeller(live[live["customer_id"] > 0], time_column="cancelled_at")
    db("DROP TABLE subscriptions")
    rows = {id: pd.to_datetime(times, utc=True) for id, *times in stored}
    assert {(id, at): label for id, at, _, label in cases} == {
        (id, at): at <= cancelled < at + WINDOW
        for id, (created, cancelled) in rows.items()
        for at in dates_of(cases)
        if created < at
    }
    assert any(label for *_, label in cases)
    assert all(baseline == (not rows[id][1] < at) for id, at, baseline, _ in cases)
    dates = training_dates(found.events, found.window, found.history)
    assert found.count_cases(dates)[0] == len(cases)
    assert found.events.join["time_column"] == filtered.events.join["time_column"] == "created_at"
    assert filtered.events.activity is None


def test_a_booking_counts_from_when_it_was_made(db):
    db("""CREATE TABLE visits AS SELECT customer_id, placed_at AS scheduled_for,
                                        placed_at - interval '20 days' AS booked_at FROM orders""")
    found = labeller("visits", time_column="scheduled_for", on={"customer_id": "id"})
    assert found.events.join["time_column"] == "booked_at"


def test_columns_that_later_events_have_changed_are_found(db):
    db("""CREATE VIEW today AS
          SELECT c.*, n, spent, seen, (seen < '2021-10-01')::text AS status,
                 CASE WHEN seen < '2021-06-01' THEN seen + '3 days' END AS closed, joined + '1 day' AS verified
          FROM customers c, LATERAL (SELECT count(*) AS n, sum(amount) AS spent, max(placed_at) AS seen
                                     FROM orders WHERE customer_id = c.id) AS totals""")  # noqa: E501
    found = labeller(source="today")
    dates = training_dates(found.events, found.window, found.history)
    changed = list(found.signs_of_the_future(found.sample.columns, dates))
    assert changed == ["n", "spent", "seen", "status"] and found.created.name == "joined"


@pytest.mark.parametrize(
    ("given", "error", "cause"),
    [
        (
            {"within": "200 days"},
            DataError,
            "too short for a window of 200 days: it runs from 2021",
        ),
        ({"within": "60"}, OptionError, "with a unit"),
        ({"within": "-3 days"}, OptionError, "from a minute"),
        ({"within": "soon"}, OptionError, "an interval such as"),
        ({"within": 60}, OptionError, "as a string such as '60 days'"),
        ({"measure": "mean"}, OptionError, "Choose from: any, none, count, sum"),
        ({"measure": "sum"}, OptionError, "a column for the measure 'sum'"),
        ({"measure": "sum", "column": "amuont"}, NotFoundError, "Did you mean 'amount'"),
        ({"measure": "sum", "column": "placed_at"}, OptionError, "cannot add up"),
        ({"time_column": "amount"}, OptionError, "not a time"),
        ({"table": "order"}, NotFoundError, "Did you mean 'orders'"),
        ({"table": "loose"}, OptionError, "No foreign key leads"),
        ({"table": "gifts"}, OptionError, "by giver and by taker"),
        ({"on": {"placed_at": "id"}}, OptionError, "Cast one of them"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(db, given, error, cause):
    with pytest.raises(error, match=cause):
        made(db, labeller(**given))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outcome": "orders"}, "must be an object"),
        ({"outcome": {"table": "orders"}}, 'needs "table" and "within"'),
        ({"outcome": GONE | {"table": "order"}}, "There is no table or view"),
        ({"outcome": GONE | {"within": 60}}, "takes strings"),
        ({"outcome": GONE | {"within": "soon"}}, "as an interval"),
        ({"outcome": GONE | {"measure": "mean"}}, "There is no measure 'mean'"),
        ({"outcome": GONE | {"measure": "sum"}}, 'takes a "column"'),
        ({"outcome": GONE | {"on": ["id"]}}, "pairs of columns"),
        ({"outcome": GONE | {"on": {"customer_id": "key"}}}, "There is no column 'key'"),
        ({"outcome": GONE | {"window": "1 day"}}, "no part of an outcome 'window'"),
        ({"outcome": GONE, "target": "age"}, "not both"),
        ({"outcome": GONE, "time_column": "joined"}, "on its latest dates"),
    ],
)
def test_a_bad_outcome_is_refused_when_it_is_submitted(db, options, cause):
    with pytest.raises(psycopg.Error, match=cause):
        db("SELECT oml.submit('m', 'customers', options => %s)", [json.dumps(options)])
    with pytest.raises(oml.Error):
        oml.train(oml.sync(table="customers"), **{"target": None} | options)
