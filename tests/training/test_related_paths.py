"""Which related tables and columns are used, and the rules of time one by one."""

import copy

import pytest

import oml_pg as oml
from oml_pg.db.session import current_session
from oml_pg.errors import DataError, FormatError, NotFoundError, OptionError
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.relational.naming import column_name
from oml_pg.features.relational.planning import missing_indexes, plan_related
from oml_pg.features.relational.tables import select_sql

DAY = 86_400.0
SHOP = """
    CREATE TABLE customers (id int PRIMARY KEY, tier text);
    CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customers,
                         placed_at timestamp, shipped_at timestamp, amount numeric);
    CREATE TABLE cases (customer_id int REFERENCES customers, as_of timestamp, gone bool);
    INSERT INTO customers SELECT n, 'tier ' || n % 2 FROM generate_series(1, 40) n;
    INSERT INTO orders SELECT 100 * c + n, c, at, at + '2 days', n
    FROM generate_series(1, 40) c, generate_series(1, c + 1) n,
         LATERAL (SELECT timestamp '2024-01-01' + n * interval '1 day') AS placed (at);
    INSERT INTO cases SELECT c, timestamp '2024-01-11' + n * interval '10 days', n = 0
    FROM generate_series(1, 40) c, generate_series(0, 2) n
"""


class Shop:
    def __init__(self, db):
        self.db = db

    def plan(self, related=True, time="as_of", gap=10 * DAY, source=None, **more):
        self.frame = oml.sync(**source or {"table": "cases"})
        self.given = self.frame._rows, self.frame._columns
        with current_session().connection() as connection:
            plan = plan_related(connection, *self.given, related, time, gap, target="gone", **more)
        self.related, self.notes = plan.related, " ".join(plan.notes)
        self.tables = {f.hops[-1].table for f in self.related.features}
        self.read = {
            f"{f.hops[-1].table}.{f.column.name}" for f in plan.related.features if f.column
        }
        return self

    def values(self, name):
        """Of the last customer, by date."""
        assert name in self.related.names
        query = select_sql(self.related.keeping([name]), *self.given)
        return [
            row[-1]
            for row in self.db(f"SELECT * FROM ({query}) f WHERE customer_id = 40 ORDER BY as_of")
        ]


@pytest.fixture
def shop(module_db):
    with module_db.connect("postgres") as admin:  # Before PostgreSQL 15, it owns public.
        admin.execute("DROP SCHEMA IF EXISTS public, crm CASCADE")
    module_db(f"CREATE SCHEMA public; {SHOP}")
    return Shop(module_db)


def test_events_count_strictly_before_the_case(shop):
    shop.plan()
    assert shop.values("number of orders") == [9, 19, 29]
    assert shop.values("sum of orders.amount in the last 10 days") == [45, 145, 245]
    assert shop.values("share of orders with shipped_at") == [7 / 9, 17 / 19, 27 / 29]
    assert "orders by placed_at" in shop.notes
    assert missing_indexes(shop.db.connection, shop.related.keeping(["number of orders"])) == [
        'CREATE INDEX ON "public"."orders" ("customer_id")'
    ]


def test_without_a_name_for_the_creation_the_latest_time_counts(shop):
    shop.db("ALTER TABLE orders RENAME placed_at TO begun")
    assert shop.plan().values("number of orders") == [7, 17, 27]
    assert (
        shop.plan([{"table": "orders", "time_column": "begun"}]).values("number of orders")[0] == 9
    )


def test_earlier_labels_count_only_after_the_gap(shop):
    assert shop.plan().values("number of cases with gone") == [0, 0, 1]
    assert "cases.gone" not in shop.plan(gap=None).read
    assert "cases.gone" not in shop.plan(time=None, gap=None).read


def test_a_child_without_a_time_is_used_only_if_listed(shop):
    shop.db(
        "ALTER TABLE customers ADD created_at date DEFAULT '2020-01-01';"
        " CREATE TABLE wishes (customer_id int REFERENCES customers);"
        " INSERT INTO wishes VALUES (40)"
    )
    assert "wishes" not in shop.plan().tables
    assert "Skipped wishes: it has no time column" in shop.notes
    assert shop.plan(["wishes"]).values("number of wishes") == [1, 1, 1]
    assert shop.tables == {"wishes"}
    assert "wishes" in shop.plan(time=None, gap=None).tables


def test_a_parents_columns_that_hold_the_future_are_left_out(shop):
    shop.db(
        "ALTER TABLE customers ADD spent numeric, ADD seen timestamp,"
        " ADD last_login date, ADD age int;"
        " UPDATE customers c SET age = c.id * 17 % 23, last_login = date '2024-01-01' + c.id,"
        " (spent, seen) ="
        " (SELECT sum(amount), max(placed_at) FROM orders WHERE customer_id = c.id)"
    )
    assert {name for name in shop.plan().read if name.startswith("customers")} == {
        "customers.age",
        "customers.tier",
    }
    assert "Left out spent of customers: it follows" in shop.notes
    shop.db("ALTER TABLE customers ADD updated_at date DEFAULT '2024-03-01'")
    assert "customers" not in shop.plan().tables
    assert "updated_at shows that rows were changed" in shop.notes


def test_no_value_is_hidden_by_a_later_change(shop):
    shop.db(
        "CREATE TABLE plans AS SELECT n AS id, n * 1.5 AS fee FROM generate_series(0, 2) n;"
        " ALTER TABLE plans ADD PRIMARY KEY (id);"
        " ALTER TABLE orders ADD updated_at timestamp, ADD plan_id int REFERENCES plans;"
        " UPDATE orders SET updated_at = placed_at, plan_id = id % 3;"
        " UPDATE orders SET updated_at = '2024-01-15' WHERE id = 4009"
    )
    assert shop.plan().values("sum of orders.amount") == [45, 190, 435]
    assert "plans.fee" in shop.read
    shop.db("UPDATE orders SET updated_at = '2024-01-15' WHERE amount = 9")
    assert shop.plan().values("number of orders") == [9, 19, 29]
    assert not any(name.startswith(("orders.", "plans.")) for name in shop.read)
    assert "shipped_at, amount, updated_at of orders: updated_at shows that rows" in shop.notes
    assert "Left out plans by orders.plan_id" in shop.notes


def test_only_a_log_is_dated_by_its_time_of_change(shop):
    shop.db("ALTER TABLE orders DROP shipped_at; ALTER TABLE orders RENAME placed_at TO updated_at")
    assert "Skipped orders: it has no time of creation" in shop.plan().notes
    shop.db("ALTER TABLE orders RENAME TO order_history")
    assert shop.plan().values("sum of order_history.amount") == [45, 190, 435]


@pytest.mark.parametrize(
    ("later", "is_done", "state"),
    [
        ("CASE WHEN id % 7 = 0 THEN shipped_at END", "shipped_at IS NULL", "is set"),
        ("shipped_at + '5 days'", "shipped_at < '2024-02-11'", "has passed"),
    ],
)
def test_a_column_that_follows_a_later_time_is_left_out(shop, later, is_done, state):
    shop.db(
        f"UPDATE orders SET shipped_at = {later}, amount = customer_id % 5;"
        " ALTER TABLE orders ADD status text, ADD refund numeric, ADD channel text;"
        f" UPDATE orders SET status = CASE WHEN {is_done} THEN 'done ' || id % 2 ELSE 'open' END,"
        f" refund = CASE WHEN {is_done} THEN id ELSE 0 END, channel = 'channel ' || id % 3"
    )
    read = {name for name in shop.plan().read if name.startswith("orders.")}
    assert read == {"orders.amount", "orders.channel", "orders.shipped_at"}
    assert f"status, refund of orders: it follows whether shipped_at {state}" in shop.notes


def test_a_column_that_is_written_as_its_row_ages_is_left_out(shop):
    shop.db("""
        SELECT setseed(0); TRUNCATE orders; ALTER TABLE orders DROP shipped_at, ADD status text,
            ADD returned bool, ADD refund numeric, ADD rating float8,
            ADD channel text, ADD season text, ADD system text;
        INSERT INTO orders SELECT age, 1 + age % 40, at, 100 * random(),
            CASE WHEN age < 15 THEN 'open' ELSE 'delivered' END, age > 250 AND random() < 0.15,
            CASE WHEN age > 250 AND random() < 0.15 THEN random() ELSE 0 END,
            CASE WHEN age > 100 AND random() < 0.5 THEN random() END,
            CASE WHEN random() < 0.1 THEN 'phone' ELSE 'web' END, to_char(at, 'Q'),
            CASE WHEN age > 2000 THEN 'old' ELSE 'new' END
        FROM generate_series(1, 4000) age,
             LATERAL (SELECT timestamp '2024-02-20' - age * interval '6 hours') AS placed (at);
        ANALYZE orders""")
    read = {name for name in shop.plan().read if name.startswith("orders.")}
    assert read == {"orders.amount", "orders.channel", "orders.season", "orders.system"}
    assert "status, returned, refund, rating of orders: the newest rows lack" in shop.notes
    assert "orders.status" in shop.plan(kept=["orders.status"]).read


def test_a_status_that_only_some_who_left_have_is_left_out_and_a_slow_pace_is_not(shop):
    shop.db("""
        SELECT setseed(0); TRUNCATE orders;
        ALTER TABLE customers ADD status text, ADD leaves float8;
        INSERT INTO customers SELECT n FROM generate_series(41, 600) n;
        UPDATE customers SET leaves = CASE WHEN random() < 0.6 THEN 400 * random() ELSE 400 END,
            tier = CASE WHEN id % 4 = 0 THEN 'slow' ELSE 'fast' END;
        UPDATE customers SET status = CASE WHEN leaves < 340 AND random() < 0.4 THEN 'closed' END;
        INSERT INTO orders (id, customer_id, placed_at)
        SELECT row_number() OVER (), id,
               timestamp '2023-01-01' + random() * leaves * interval '1 day'
        FROM customers, generate_series(1, CASE tier WHEN 'slow' THEN 3 ELSE 30 END);
        ALTER TABLE customers DROP leaves; ANALYZE customers""")
    assert {name for name in shop.plan().read if "customers" in name} == {"customers.tier"}
    assert "Left out status of customers: it tells who has had orders lately" in shop.notes


def test_counters_of_a_child_and_of_a_side_table_are_left_out(shop):
    shop.db("""
        SELECT setseed(0); TRUNCATE orders; ALTER TABLE orders DROP shipped_at, ADD n_scans int;
        INSERT INTO customers SELECT n FROM generate_series(41, 400) n;
        CREATE TABLE plans (customer_id int REFERENCES customers, created_at timestamp,
                            ended_at timestamp, months int, seats int);
        INSERT INTO plans SELECT id, began, nullif(ended, '2024-06-01'),
               extract(day FROM ended - began) / 30, 9 * random()
        FROM (SELECT id, timestamp '2023-01-01' + random() * interval '300 days' FROM customers)
             AS made (id, began),
             least(began + -ln(random()) * interval '300 days', '2024-06-01') AS ended;
        INSERT INTO orders SELECT n, 1 + n % 400 * random(),
               timestamp '2023-11-01' + random() * interval '200 days', 9 * random()
        FROM generate_series(1, 3000) n;
        CREATE TABLE scans AS SELECT id AS order_id, placed_at + n * interval '1 day' AS logged_at
        FROM orders, generate_series(0, id % 5) n;
        ALTER TABLE scans ADD FOREIGN KEY (order_id) REFERENCES orders;
        UPDATE orders SET n_scans = 1 + id % 5;
        CREATE TABLE profiles AS
        SELECT c.id, timestamp '2023-01-01' AS created_at, count(o.id) AS n_orders,
               random() AS height
        FROM customers c LEFT JOIN orders o ON customer_id = c.id GROUP BY 1;
        ALTER TABLE profiles ADD FOREIGN KEY (id) REFERENCES customers; ANALYZE""")
    sound = {"orders.amount", "plans.ended_at", "plans.seats", "profiles.height", "customers.tier"}
    assert shop.plan().read == {*sound, "cases.gone"}
    assert "n_scans of orders: it follows the number of all scans" in shop.notes
    assert "n_orders of profiles: it follows the number of all orders" in shop.notes
    assert "months of plans: it grows with the row's age until ended_at is set" in shop.notes


def test_an_entitys_own_rows_are_told_from_its_referrers(shop):
    shop.db(
        "ALTER TABLE customers ADD referred_by int REFERENCES customers;"
        " UPDATE customers SET referred_by = 1 WHERE id > 1;"
        " ALTER TABLE orders ALTER placed_at TYPE timestamptz USING placed_at AT TIME ZONE 'UTC'"
    )
    source = {"query": "SELECT c.*, as_of, gone FROM customers c JOIN cases ON customer_id = id"}
    shop.plan(source=source)
    made = select_sql(
        shop.related.keeping(["number of orders", "number of orders (of referred_by)"]), *shop.given
    )
    counts = '"number of orders", "number of orders (of referred_by)"'
    assert shop.db(f"SELECT {counts} FROM ({made}) f WHERE id = 40 AND gone") == [(9, 2)]
    assert "Of the cases' time and orders.placed_at" in shop.notes


def test_only_a_number_of_days_is_shortened():
    value = "mean of days to subscriptions.first_cancelled_at"
    assert column_name(f"{value} in the last 2400 days", []) == f"{value}, last 2400d"


def test_other_schemas_partitions_and_tables_that_are_skipped(shop):
    shop.db(
        """CREATE SCHEMA crm;
        CREATE TABLE crm."Calls" (customer_id int REFERENCES customers, day date)
            PARTITION BY RANGE (day);
        CREATE TABLE crm.all_calls PARTITION OF crm."Calls" DEFAULT;
        INSERT INTO crm."Calls" VALUES (40, '2024-01-10'), (40, '2024-01-11'), (40, '-infinity');
        CREATE TABLE secrets (customer_id int REFERENCES customers, day date);
        REVOKE SELECT ON secrets FROM current_user;
        CREATE TABLE test_cases AS TABLE cases;
        CREATE TABLE scores AS SELECT customer_id, as_of AS day, 1 AS model_version FROM cases;
        CREATE STATISTICS oml_scores_1 ON (model_version IS NULL) FROM scores;
        ALTER TABLE test_cases ADD FOREIGN KEY (customer_id) REFERENCES customers;
        ALTER TABLE scores ADD FOREIGN KEY (customer_id) REFERENCES customers"""
    )
    assert shop.plan().tables == {"customers", "orders", "cases", "Calls"}
    assert shop.values("number of Calls") == [1, 2, 2]
    assert "Skipped secrets: this role may not read it" in shop.notes
    assert "Skipped test_cases: it seems to hold labels" in shop.notes
    assert shop.plan(['crm."Calls"']).tables == {"Calls"}


def test_labels_as_of_a_date_are_told_from_balances(shop):
    for table, value in {"upgrades": "gone AS rose", "balances": "customer_id * 2 AS sum"}.items():
        shop.db(
            f"CREATE TABLE {table} AS SELECT customer_id, as_of, {value} FROM cases;"
            f" ALTER TABLE {table} ADD FOREIGN KEY (customer_id) REFERENCES customers"
        )
    assert shop.plan().tables == {"customers", "orders", "cases", "balances"}


def test_declared_joins_over_views(shop):
    shop.db(
        "CREATE VIEW people AS TABLE customers; CREATE VIEW sales AS TABLE orders;"
        " CREATE VIEW dates AS TABLE cases;"
        " CREATE TABLE lines AS SELECT id AS sale_id, n FROM orders, generate_series(1, 2) n"
    )
    joins = [
        {"table": "people", "on": {"id": "customer_id"}},
        {"table": "sales", "on": {"customer_id": "id"}},
        {"table": "lines", "on": {"sale_id": "id"}},
    ]
    shop.plan(joins, source={"table": "dates"})
    assert shop.values("people.tier") == ["tier 0"] * 3
    assert shop.values("number of lines") == [18, 38, 58]


def test_a_query_keeps_its_tables_keys(shop):
    shop.plan(source={"query": "SELECT customer_id, as_of, NOT gone AS gone FROM cases"})
    assert shop.values("number of orders") == [9, 19, 29]
    assert "cases.gone" not in shop.read


def test_a_numeric_time(shop):
    shop.db(
        "ALTER TABLE cases ALTER as_of TYPE int USING extract(doy FROM as_of);"
        " ALTER TABLE orders ADD as_of int; UPDATE orders SET as_of = extract(doy FROM placed_at)"
    )
    assert shop.plan(gap=10.0).values("number of orders in the last 10 as_of") == [9, 10, 10]
    assert "orders.shipped_at" not in shop.read


@pytest.mark.parametrize(
    ("related", "error", "message"),
    [
        (["order"], NotFoundError, "Did you mean 'orders'"),
        ([{"table": "orders", "on": {"customer": "id"}}], NotFoundError, "no column 'customer'"),
        ([{"table": "orders", "on": {"customer_id": "nr"}}], OptionError, "joins orders to nr"),
        ([{"table": "orders", "on": {"customer_id": "tier"}}], OptionError, "another type"),
        ([{"table": "orders", "time_column": "amount"}], OptionError, "cannot be compared"),
        ([{"table": "orders", "time": "placed_at"}], OptionError, "unknown key 'time'"),
        (["pg_catalog.pg_am"], OptionError, "No foreign keys lead to pg_am"),
        ([], OptionError, "takes true"),
    ],
)
def test_a_bad_list_is_refused(shop, related, error, message):
    with pytest.raises(error, match=message):
        shop.plan(related)


def test_a_hub_is_skipped(shop):
    shop.db(
        "INSERT INTO orders SELECT -n, 1, '2023-01-01' FROM generate_series(1, 5000) n;"
        " INSERT INTO cases SELECT 1, timestamp '2024-01-01' + n * interval '1 min'"
        " FROM generate_series(1, 5000) n"
    )
    assert shop.plan().tables == {"customers"}
    assert "Skipped a path to orders: by customer_id, its rows would be read 25," in shop.notes
    with pytest.raises(DataError, match="cannot use orders"):
        shop.plan(["orders"])


def test_a_wide_schema_shares_the_candidates_or_is_refused(shop):
    def add(numbers):
        for n in numbers:
            shop.db(
                f"CREATE TABLE t{n} AS SELECT * FROM orders LIMIT 9;"
                f" ALTER TABLE t{n} ADD FOREIGN KEY (customer_id) REFERENCES customers"
            )

    add(range(15))
    shop.plan()
    shares = [sum(f.hops[-1].table == f"t{n}" for f in shop.related.features) for n in range(15)]
    assert len(shop.related.features) == 300
    assert max(shares) - min(shares) <= 1 < min(shares)
    add(range(15, 40))
    with pytest.raises(OptionError, match="finds 43 related tables, and takes at most 40"):
        shop.plan()
    assert shop.plan(["t39"]).tables == {"t39"}


def test_long_names_stay_distinct(shop):
    shop.db(f"ALTER TABLE orders RENAME amount TO {'é' * 31}")
    names = shop.plan().related.names
    assert len(set(names)) == len(names)
    assert max(len(name.encode()) for name in names) <= 63


@pytest.mark.parametrize(
    "change",
    [
        {"aggregate": "pg_sleep"},
        {"window": -1.0},
        {"window": "1"},
        {"hops": []},
        {"sql": "1"},
        {"name": "x" * 64},
        {"column": None},
    ],
)
def test_damaged_definitions_are_refused(shop, change):
    stored = shop.plan(["orders"]).related.keeping(["sum of orders.amount"]).to_json()
    damaged = copy.deepcopy(stored)
    damaged["features"][0] |= change
    assert RelatedFeatures.from_json(stored).names == ["sum of orders.amount"]
    with pytest.raises(FormatError):
        RelatedFeatures.from_json(damaged)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model is no better")
def test_the_label_table_of_another_model_is_skipped(shop):
    shop.db(
        "CREATE TABLE upgrades AS SELECT customer_id, as_of + n * interval '1 day' AS day, n,"
        " (customer_id + n) % 2 = 0 AS rose FROM cases, generate_series(1, 5) n;"
        " ALTER TABLE upgrades ADD FOREIGN KEY (customer_id) REFERENCES customers"
    )
    assert "upgrades" in shop.plan().tables
    options = {"time_column": "day", "time_gap": "1 day", "algorithms": ["dt"], "time_budget": 2}
    oml.train(oml.sync(table="upgrades"), "rose", name="rose", **options)
    assert "upgrades" not in shop.plan().tables
    assert "upgrades" in shop.plan(["upgrades"]).tables
