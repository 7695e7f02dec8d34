"""A made-up shop, and its outcomes as pandas computes them."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2021-01-01", tz="UTC")


def shop(n_customers=150, n_days=400, seed=0):
    """Customers order at a pace of their own until they leave. Times fall on whole hours."""
    random = np.random.default_rng(seed)
    joined = random.uniform(0, 0.8 * n_days, n_customers)
    leaves = np.minimum(n_days, joined + random.exponential(0.6 * n_days, n_customers))
    counts = random.poisson((leaves - joined) / random.uniform(5, 40, n_customers))
    who = np.repeat(np.arange(n_customers), counts)
    days = random.uniform(joined[who], leaves[who])

    def times(days):
        return START + pd.to_timedelta(np.floor(days * 24), unit="h")

    customers = pd.DataFrame({"id": np.arange(n_customers), "joined": times(joined)})
    customers["age"] = random.integers(18, 80, n_customers)
    orders = pd.DataFrame({"id": np.arange(len(who)), "customer_id": who, "placed_at": times(days)})
    return customers, orders.assign(amount=random.integers(1, 400, len(who)) / 4)


def create_shop(db, customers, orders):
    db("""CREATE TABLE customers (id integer PRIMARY KEY, joined timestamptz NOT NULL, age integer);
          CREATE TABLE orders (id integer PRIMARY KEY, customer_id integer REFERENCES customers,
                               placed_at timestamptz NOT NULL, amount numeric)""")
    add_rows(db, "customers", customers)
    add_rows(db, "orders", orders)


def add_rows(db, table, rows):
    with db.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
        copy.write(rows.to_csv(index=False, header=False))
    db(f"ANALYZE {table}")


def labels(customers, orders, dates, window, measure, entities="active"):
    """A row for each case: id, date, the measure over the window before, and over that after."""

    def measured(start, stop, ids):
        inside = orders[(orders.placed_at >= start) & (orders.placed_at < stop)]
        amounts = inside.groupby("customer_id").amount
        totals = (amounts.sum() if measure == "sum" else amounts.size()).reindex(ids, fill_value=0)
        return {"any": totals > 0, "none": totals == 0}.get(measure, totals)

    found = []
    for date in dates:
        ids = customers.id[customers.joined < date]
        if entities == "active":
            ids = ids[ids.isin(orders.customer_id[orders.placed_at < date])]
        before, after = measured(date - window, date, ids), measured(date, date + window, ids)
        found += zip(ids, [date] * len(ids), before, after, strict=True)
    return sorted(found)
