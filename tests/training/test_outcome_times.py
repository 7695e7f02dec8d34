"""The entity's own times, which an outcome's model reads from the row that is scored."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from shops import START, add_rows, create_shop

import oml_pg as oml

AT = "2021-09-01"
LINEAR = {"algorithms": ["glm_ridge"], "max_trials": 1, "parallel": 1, "progress": False}


@pytest.fixture(scope="module")
def db(module_db):
    """Customers order at random, but far more often in the 90 days after an upgrade."""
    random, n = np.random.default_rng(0), 150
    joined, upgraded = random.integers(0, 30, n), random.integers(30, 200, n)
    who = np.r_[np.repeat(range(n), 4), np.repeat(range(n), 6)]
    days = np.r_[
        random.uniform(30, 400, 4 * n), upgraded[who[4 * n :]] + random.uniform(0, 90, 900)
    ]
    customers = pd.DataFrame({"id": range(n), "joined": START + pd.to_timedelta(joined, "D")})
    orders = pd.DataFrame({"id": range(len(who)), "customer_id": who})
    orders = orders.assign(placed_at=START + pd.to_timedelta(days, "D"), amount=1)[days < 400]
    create_shop(module_db, customers.assign(age=30), orders)
    module_db(
        "CREATE TABLE upgrades (id integer, day date); ALTER TABLE customers ADD upgraded date"
    )
    add_rows(module_db, "upgrades", customers.assign(joined=START + pd.to_timedelta(upgraded, "D")))
    module_db("UPDATE customers c SET upgraded = day FROM upgrades u WHERE u.id = c.id")
    kept = ["days since joined", "days since upgraded"]
    asked = oml.outcome("orders", "30 days", "count")
    oml.train(oml.sync(table="customers"), asked, name="n", keep=kept, **LINEAR)
    return module_db


def scores(db, source, row="c"):
    return db.column(f"SELECT n_predict({row}, '{AT}') FROM {source} c ORDER BY id")


def test_every_way_of_scoring_reads_the_times_of_the_given_row(db):
    model, stored = oml.load("n"), scores(db, "customers")
    assert "upgraded" in model.features
    db("""CREATE TABLE changed AS SELECT id, joined, age, upgraded - 40 AS upgraded FROM customers;
          CREATE VIEW with_hours AS
          SELECT id, joined, age, upgraded + time '13:00' AS upgraded FROM changed""")
    given = scores(db, "changed")
    assert given != approx(stored)
    with db.connection.transaction(force_rollback=True):
        db("UPDATE customers SET upgraded = upgraded - 40")
        assert scores(db, "customers") == approx(given)
    for source in ("changed", "with_hours"):
        assert scores(db, source) == scores(db, source, "to_jsonb(c)") == approx(given)
        db(f"CALL oml.apply('n', '{source}', '{source}_sql', 'id', at => '{AT}')")
        model.apply(oml.sync(table=source), f"{source}_python", case_id="id", at=AT)
        for table in (f"{source}_sql", f"{source}_python"):
            assert db.column(f"SELECT prediction FROM {table} ORDER BY id") == approx(given)


def test_a_trigger_scores_the_new_row(db):
    with db.connection.transaction(force_rollback=True):
        db(f"""ALTER TABLE customers ADD expected float8;
               CREATE FUNCTION score() RETURNS trigger LANGUAGE plpgsql AS $$
               BEGIN NEW.expected := n_predict(NEW, '{AT}'); RETURN NEW; END $$;
               CREATE TRIGGER score BEFORE INSERT OR UPDATE ON customers
               FOR EACH ROW EXECUTE FUNCTION score();
               UPDATE customers SET upgraded = upgraded - 40;
               INSERT INTO customers VALUES (999, '2021-01-05', 30, '2021-08-20')""")
        by_trigger = db.column("SELECT expected FROM customers ORDER BY id")
        assert by_trigger == approx(scores(db, "customers"))


def test_an_entity_that_is_made_at_that_moment_has_the_age_0_and_no_later_time(db):
    with db.connection.transaction(force_rollback=True):
        db("INSERT INTO customers VALUES (999, now(), 30, current_date + 2)")
        made = f"({oml.load('n').features_sql}) AS made WHERE id = 999"
        assert db(f'SELECT "days since joined", "days since upgraded" FROM {made}') == [(0, None)]
