"""Random tables, and comparisons with pandas, for the property tests."""

import numpy as np
import pandas as pd
import pytest

import oml_pg as oml

X, K, S = 'x "1"/%s', "k:k", "Größe; --"


def random_table(seed, n_rows):
    random = np.random.default_rng(seed)

    def draw(choices, gaps=0.15):
        return pd.Series(random.choice(choices, n_rows)).mask(random.random(n_rows) < gaps)

    return pd.DataFrame(
        {
            "id": np.arange(n_rows),
            X: draw([-2.5, -0.25, 0.0, 0.5, 1.5, 2.0, 7.125]),
            "t": draw(random.normal(5, 3, 100)),
            K: random.integers(-3, 4, n_rows),
            S: draw(["a", "B", "b", "Z", "é", "", "it's \\ %", "a a"]).astype("str"),
            "flag": random.random(n_rows) < 0.5,
            "at": draw(pd.date_range("2021-03-10 01:00", periods=9, freq="17h")).dt.tz_localize(
                "UTC"
            ),
        }
    )


def as_source(db, local, kind, name):
    """Half of the missing floats are stored as NaN, and text sorts by the rules of English."""
    oml.create(local, name, dbtypes={X: "FLOAT", "t": "FLOAT", "at": "TIMESTAMP WITH TIME ZONE"})
    # Some builds of the server have no ICU.
    collation = "en-x-icu" if db("SELECT FROM pg_collation WHERE collname = 'en-x-icu'") else "C"
    db(f"ALTER TABLE {name} RENAME TO raw_{name}")
    db(f"""CREATE TABLE {name} AS SELECT id::integer,
               coalesce("x ""1""/%s", CASE WHEN mod(id::integer, 2) = 0 THEN 'NaN'::float8 END)
                   AS "x ""1""/%s",
               t, "{K}"::smallint, "{S}" COLLATE "{collation}", flag::boolean, at
           FROM raw_{name} ORDER BY {"id DESC" if kind == "keyed" else "id"}""")
    db(f'CREATE INDEX ON {name} ("{K}"); CREATE VIEW view_{name} AS TABLE {name}')
    if kind == "keyed":
        db(f"ALTER TABLE {name} ADD PRIMARY KEY (id)")
    db(f"VACUUM ANALYZE {name}")
    if kind == "query":
        return oml.sync(query=f"SELECT * FROM {name} ORDER BY id")
    return oml.sync(view=f"view_{name}") if kind == "view" else oml.sync(table=name)


def cells(values):
    return [None if pd.isna(value) else value for value in values]


def assert_values(found, expected):
    expected = [
        pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value
        for value in cells(expected)
    ]
    assert cells(found) == expected


def assert_same(frame, expected):
    pulled = frame.pull()
    assert frame.columns == list(pulled.columns) == list(expected.columns)
    for name in expected:
        assert_values(pulled[name], expected[name])
