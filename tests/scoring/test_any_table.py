"""Seeded tables of awkward types, names and values: every way of scoring gives the same answer."""

import awkward
import numpy as np
import pytest
from awkward import SORTS, answers, assert_all_equal, odd_settings

import oml_pg as oml
from oml_pg.db.quoting import identifier

NAMES = ["100%", "%s", ":x", 'a"b', "it's", "a\\b", "é" * 31 + "x", "PREDICTION", "prediction"]
NAMES += ["select", "t", "whole", "numbers", "oml_pg_1", "$1", "a.doy", "a", " ", "{}", "?", "key"]
TARGETS = ["(total > 0)", "total + sin(n) / 9", "sign(round(total))::int::text"]


@pytest.fixture(scope="module")
def db(module_db):
    awkward.prepare(module_db)
    return module_db


def create(db, table, sorts, target, n_rows, seed):
    """Each column has a signal of its own, and the target follows their sum."""
    signals = [
        f"abs(hashtextextended(n::text, {seed * 99 + k}) % 10)::int" for k in range(len(sorts))
    ]
    columns = ", ".join(
        f"(SELECT ({sort.sql})::{sort.type} FROM (SELECT {signal}) AS signal (s))"
        f" AS {identifier(name)}"
        for (name, sort), signal in zip(sorts.items(), signals, strict=True)
    )
    total = " + ".join(f"({signal} / 5 - 0.5)" for signal in signals)
    db(
        f"CREATE TABLE {table} AS SELECT n, {columns}, {target} AS y"
        f" FROM generate_series(1, {n_rows}) AS n, LATERAL (SELECT {total}) AS sum (total)"
    )


@pytest.mark.slow
def test_every_type_carries_its_signal_and_survives_its_extremes(db):
    create(db, "every", SORTS, "total + sin(n) / 9", 1000, 0)
    awkward.strain(db, "every", SORTS)
    db("CREATE VIEW calm AS SELECT * FROM every WHERE n > 10")
    db("CREATE VIEW first AS SELECT * FROM every WHERE n < 40")
    options = {"case_id": "n", "algorithms": "glm_ridge", "max_trials": 1, "parallel": 1}
    model = oml.train(oml.sync(table="calm"), "y", name="every", **options)
    assert model.features == list(SORTS)
    found = answers(db, "every", "first", odd_settings(db, np.random.default_rng(0)))
    assert_all_equal(found, answers(db, "every", "first", {})["arrays"])
    assert db("SELECT proname FROM pg_proc WHERE prosrc ILIKE '%secret%'") == []

    # A column's effect is 1 between a low and a high signal, if the model can read it.
    for name, sort in SORTS.items():
        low, high = (
            db.value(
                f"SELECT every_predict(to_jsonb(every) || jsonb_build_object('{name}', ({sort.sql})"
                f"::{sort.type})) FROM every, (SELECT {s} AS s) AS signal WHERE n = 50"
            )
            for s in (1, 8)
        )
        assert high - low > 0.4, name


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 16))]
)
@pytest.mark.slow
def test_arrays_and_sql_agree(db, seed):
    random = np.random.default_rng(seed)
    oml.connect(db.dsn())
    # Four seeds in a row cover all types.
    kinds = np.random.default_rng(seed // 4).permutation(list(SORTS))[seed % 4 :: 4]
    names = random.choice(NAMES, len(kinds), replace=False).tolist()
    sorts = {name: SORTS[kind] for name, kind in zip(names, kinds, strict=True)}
    table = f"t{seed}"
    create(db, table, sorts, TARGETS[seed % 3], random.choice([20, 150, 150, 300]), seed)
    awkward.strain(db, table, sorts)
    algorithm = ["gbm", "glm_ridge", "extra_trees", "nn", "nb"][seed % 5]
    options = {"algorithms": "dt" if (algorithm, seed % 3) == ("nb", 1) else algorithm}
    options |= {"case_id": "n" if seed % 2 else None, "max_trials": 1, "parallel": 1}

    oml.train(oml.sync(table=table), "y", name=table, **options)
    oml.connect(awkward.dsn_with(db, odd_settings(db, random)))
    oml.train(oml.sync("public", table=table), "y", name=f"odd{seed}", schema="public", **options)
    found = answers(db, table, table, odd_settings(db, random))
    call = f"odd{seed}_predict(r)"
    if seed % 3 != 1:
        call = f"odd{seed}_probability(r, {call}::text)"
    expected = db.column(f"SELECT {call} FROM {table} r ORDER BY n")
    assert_all_equal(found, expected)

    widened = [f"{identifier(n)}::{s.wider or s.type} AS {identifier(n)}" for n, s in sorts.items()]
    db(f"CREATE VIEW wide{seed} AS SELECT point(n, n), {', '.join(widened[::-1])}, n FROM {table}")
    assert_all_equal(answers(db, table, f"wide{seed}", {}), expected)
