"""OML4Py's AutoML classes, on the stages of `oml.train`."""

from oml_pg.automl.classes import (
    AlgorithmSelection,
    FeatureSelection,
    ModelSelection,
    ModelTuning,
    Pipeline,
)

__all__ = ["AlgorithmSelection", "FeatureSelection", "ModelSelection", "ModelTuning", "Pipeline"]
