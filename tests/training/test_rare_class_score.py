"""A large table without a holdout is not scored on the one fold that chose its model."""

from tables import QUICK

import oml_pg as oml


def test_every_fold_is_scored_when_a_class_is_too_rare_for_a_holdout(db):
    db(
        "CREATE TABLE t AS SELECT id, sin(id) AS x, id % 10000 = 7 AS y"
        " FROM generate_series(1, 81000) id"
    )
    model = oml.train(oml.sync(table="t"), "y", case_id="id", parallel=1, **QUICK)
    assert (model.score_source, model.rows["scored"]) == ("cross_validation", 81000)
