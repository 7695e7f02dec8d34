"""A model's task, beside its blob."""

from dataclasses import replace

from arrays import predictor_of

from oml_pg.model.graph import Node
from oml_pg.model.operators import Features
from oml_pg.scoring.predictor import Predictor
from oml_pg.task import CLASSIFICATION, CLUSTERING


def test_the_task_comes_from_the_record_and_leaves_the_blob_as_it_was():
    classifier = predictor_of(Node(Features(3)), (0, 0, 0), 3)
    clustering = replace(classifier, target=replace(classifier.target, given_task=CLUSTERING))
    blob = clustering.to_blob()
    assert blob == classifier.to_blob()
    assert Predictor.from_blob(blob).target.task == CLASSIFICATION
    assert Predictor.from_blob(blob, CLUSTERING).target.task == CLUSTERING
