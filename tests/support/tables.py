"""Made-up tables with a known signal."""

import numpy as np
import pandas as pd

import oml_pg as oml

QUICK = {"algorithms": ["glm_ridge"], "max_trials": 1}
TARGETS = ("churned", "tier", "spend")


def customers(n_rows=1200, seed=0):
    """Numbers, categories, a boolean and dates, with gaps, and a target for each task."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 80, n_rows)
    income = random.lognormal(10, 0.6, n_rows)
    plan = random.choice(["basic", "pro", "it's \\ 100%"], n_rows)
    city = random.integers(0, 40, n_rows)
    active = random.random(n_rows) < 0.6
    joined = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(
        random.integers(0, 1000 * 24, n_rows), unit="h"
    )
    signal = (age - 50) / 12 + np.log(income) - 10 + 1.5 * (plan == "pro") - active
    signal += np.sin(city) + (joined.day_of_week >= 5)
    noisy = signal + random.normal(0, 0.5, n_rows)
    return pd.DataFrame(
        {
            "id": np.arange(1, n_rows + 1),
            "age": age,
            "income": np.where(random.random(n_rows) < 0.1, np.nan, income),
            "plan": np.where(random.random(n_rows) < 0.05, None, plan),
            "city": [f"secret-city-{number}" for number in city],
            "active": active,
            "joined": joined,
            "born": (joined - pd.to_timedelta(age * 365, unit="D")).date,
            "churned": np.where(noisy > 1, "yes", "no"),
            "tier": np.digitize(noisy, [-1, 0.3, 1.5]) * 10,
            "spend": 1000 + 100 * noisy,
        }
    )


def create_customers(target="churned", table="customers", n_rows=1200, seed=0):
    others = [name for name in TARGETS if name != target]
    return oml.create(customers(n_rows, seed).drop(columns=others), table)


def probabilities(model, frame):
    scored = model.predict_proba(frame, supplemental_cols=frame["id"]).pull()
    return scored.sort_values("id").drop(columns="id").to_numpy()
