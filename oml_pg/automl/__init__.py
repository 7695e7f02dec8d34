"""OML4Py's AutoML classes, on the stages of `oml.train`."""

from oml_pg.automl.classes import AlgorithmSelection, FeatureSelection, ModelSelection, ModelTuning
from oml_pg.errors import AbsentError

__all__ = ["AlgorithmSelection", "FeatureSelection", "ModelSelection", "ModelTuning"]


def __getattr__(name: str) -> object:
    if name == "Pipeline":
        raise AbsentError(
            "automl.Pipeline is left out. oml.train(frame, target) selects, reduces and tunes."
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
