"""Damage that arrives slowly, in place, or together with a change of the table."""

import numpy as np
import pytest
from snapshots import TREES, create, snapshots, train

import oml_pg as oml

pytestmark = pytest.mark.filterwarnings("ignore:Version .* was held back")


@pytest.mark.slow
def test_unfinished_labels_that_arrive_night_by_night_are_held_back(db):
    frame = snapshots(range(310), n_rows=10)
    create(db, frame[:3000])
    train(time_column="as_of", **TREES)
    deployed = []
    for start in range(3000, 3060, 10):
        oml.create(frame[start : start + 10].assign(y=True), "t", append=True)
        model = train(time_column="as_of", **TREES)
        deployed.append(model.deployed)
    assert not any(deployed[2:]) and "The newest labels jump" in model.held_back
    oml.deploy("m", model.version)
    assert train(time_column="as_of", **TREES).deployed


@pytest.mark.parametrize("filler", ["NULL", "0"])
@pytest.mark.slow
def test_a_load_that_empties_a_column_does_not_take_it_out_of_the_model(db, filler):
    create(db, snapshots(range(6)))
    train()
    db(f"CREATE TABLE kept AS TABLE t; UPDATE t SET a = {filler}")
    assert "nothing varies any more in the column 'a'" in train().held_back
    db("UPDATE t SET a = kept.a FROM kept WHERE kept.id = t.id")
    assert train().deployed


def test_amounts_that_were_zeroed_in_place_are_held_back(db):
    create(
        db,
        snapshots(range(6)).assign(y=lambda rows: 100 * np.exp(np.tanh(rows.a)) + np.sin(rows.id)),
    )
    train()
    db("UPDATE t SET y = 0 WHERE id % 2 = 0")
    assert "Its predictions jump" in train().held_back


def test_a_dropped_column_does_not_let_damaged_labels_through(db):
    create(db, snapshots(range(8)))
    train()
    db("UPDATE t SET y = true WHERE id % 5 < 3; ALTER TABLE t DROP b")
    assert "Its predictions jump" in train().held_back


@pytest.mark.parametrize("key", [None, "code"])
def test_a_rolling_window_without_a_date_or_a_counter_is_checked(db, key):
    frame = snapshots(range(10)).assign(code=lambda rows: "c" + rows.id.astype(str))
    frame = frame[[*filter(None, [key]), "a", "b", "y"]]
    create(db, frame[:3000], has_key=False)
    train(case_id=key)
    oml.create(frame[500:3500], "t", replace=True)
    assert train(case_id=key).deployed
    oml.create(frame[1000:].assign(y=lambda rows: rows.y | (rows.index >= 3500)), "t", replace=True)
    assert "The newest labels jump: in the new rows" in train(case_id=key).held_back


def test_a_version_that_remembers_no_cases_tells_new_rows_by_the_key(db):
    frame = snapshots(range(9)).drop(columns="as_of")
    create(db, frame[:3300])
    train()
    db("UPDATE oml.model_versions SET details = details - 'cases'")
    oml.create(frame[3300:].assign(y=True), "t", append=True)
    assert "The newest labels jump" in train().held_back


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("ALTER TABLE t ALTER y TYPE int USING (y = 'Yes')::int", "It gives the type int4"),
        ("UPDATE t SET y = left(y, 1)", "It gives the label 'N', and no longer 'No'"),
    ],
)
def test_other_answers_are_held_back(db, change, reason):
    create(db, snapshots(range(4)).assign(y=lambda rows: np.where(rows.y, "Yes", "No")))
    train()
    db(change)
    assert train().held_back.startswith(reason)


def test_a_load_that_was_cut_short_is_held_back(db):
    create(db, snapshots(range(8)))
    train(**TREES)
    db("DELETE FROM t WHERE id >= 150")
    assert "It learned from 150 rows and version 1 from 3,200" in train(**TREES).held_back
