"""A column that advances with time makes no later row unusual, and any other still counts."""

import numpy as np
import pandas as pd
import pytest

import oml_pg as oml

N_OLD, N_NEW = 1500, 500


def sales(start="2024-02-01", days=200):
    """The old rows span that many days. The new ones come in the year after a gap of 100."""
    random, n_rows = np.random.default_rng(0), N_OLD + N_NEW
    passed = np.append(np.linspace(0, days, N_OLD), np.linspace(days + 100, days + 465, N_NEW))
    return pd.DataFrame(
        {
            "created": (pd.Timestamp(start) + pd.to_timedelta(passed, "D")).round("s"),
            "amount": random.lognormal(3, 0.5, n_rows),
            "items": random.integers(1, 9, n_rows),
            "country": random.choice(["de", "fr", "it"], n_rows),
        }
    )


def trained_on_old(rows):
    return oml.train(oml.push(rows[:N_OLD]), task="anomaly", progress=False)


def flagged(model, rows):
    return model.predict(oml.push(rows)).pull()["PREDICTION"].mean()


def with_periods(rows):
    time = rows["created"].dt
    return rows.assign(
        month=time.strftime("%Y-%m"),
        billed=time.to_period("M").dt.start_time,
        year=time.year,
        jahr=time.year.astype(str),
        yyyymm=time.year * 100 + time.month,
        order_month=time.month,
        label=time.month_name(),
        term=time.to_period("Q").astype(str),
        quarter="Q" + time.quarter.astype(str),
        fiscalYear=time.strftime("FY%y"),
        week_of_year=time.isocalendar().week.astype(int),
    )


@pytest.mark.parametrize(
    ("start", "days", "has_time"),
    [
        ("2024-02-01", 200, True),
        pytest.param("2024-02-01", 200, False, marks=pytest.mark.slow),
        pytest.param("2024-07-02", 20, True, marks=pytest.mark.slow),
        pytest.param("2023-12-28", 30, True, marks=pytest.mark.slow),
        pytest.param("2023-10-01", 180, False, marks=pytest.mark.slow),
    ],
)
def test_later_periods_are_usual_and_an_unseen_level_is_not(module_db, start, days, has_time):
    rows = with_periods(sales(start, days)).drop(columns=[] if has_time else "created")
    model = trained_on_old(rows)
    assert flagged(model, rows[N_OLD:]) < 0.03
    assert flagged(model, rows[-20:].assign(country="xx")) == 1


@pytest.mark.slow
def test_a_period_of_any_name_is_told_by_the_time(module_db):
    rows = sales("2023-10-01", 180).assign(monat=lambda x: x["created"].dt.month)
    assert trained_on_old(rows).left_out == {"monat": "it advances with 'created'"}


@pytest.mark.slow
def test_a_retraining_on_later_periods_is_deployed(module_db):
    rows = with_periods(sales())[["created", "amount", "country", "month", "year"]]
    for some in (rows[:N_OLD], rows):
        assert oml.train(oml.push(some), task="anomaly", name="monthly").deployed


@pytest.mark.slow
def test_serial_numbers_need_no_key_or_time(module_db):
    rows, random = sales().drop(columns="created"), np.random.default_rng(1)
    rising = random.integers(1, 2000, len(rows)).cumsum()
    in_order = rows.assign(ticket=rising, total=rows["amount"].cumsum(), batch=rows.index // 300)
    shuffled = rows.assign(order_no=np.append(random.permutation(rising[:N_OLD]), rising[N_OLD:]))
    for table in (in_order, shuffled):
        model = trained_on_old(table)
        assert model.left_out.keys() == {*table} - {*rows}
        assert flagged(model, table[N_OLD:]) < 0.03


@pytest.mark.slow
def test_a_change_of_the_clocks_is_usual(module_db):
    rows = sales("2024-11-01", 100)
    hours = pd.to_timedelta(np.where(rows.index < N_OLD, 2, 1), "h")
    rows["created"] = rows["created"].dt.floor("D") + hours
    model = trained_on_old(rows)
    assert flagged(model, rows[N_OLD:]) < 0.05
    assert flagged(model, rows[-20:].assign(created=pd.Timestamp("2025-06-03 14:00"))) == 1


def test_what_only_looks_as_if_it_advanced_stays(module_db):
    rows, random = sales().drop(columns="created"), np.random.default_rng(1)
    rows = rows.assign(
        income=np.sort(random.lognormal(13, 1, len(rows))).astype(int),
        even=random.integers(0, 10**8, len(rows)),
        month=random.integers(1, 13, len(rows)),
        birth_year=random.integers(1940, 2006, len(rows)),
        days_per_week=random.integers(1, 6, len(rows)),
        visits_month=random.poisson(1, len(rows)),
        billing_period=random.choice(["monthly", "yearly"], len(rows)),
        product="Office 2019",
        grace_period=30,
        price_index=random.normal(5000, 900, len(rows)).astype(int),
    )
    assert trained_on_old(rows).left_out == {}


def test_an_age_beside_its_date_of_birth_still_counts(db):
    rows = sales().drop(columns="created").assign(age=18 + np.arange(N_OLD + N_NEW) * 37 % 60)
    rows["born"] = pd.Timestamp("2024-01-01") - pd.to_timedelta(365 * rows["age"], "D")
    assert flagged(trained_on_old(rows), rows[N_OLD:].assign(age=500)) == 1
