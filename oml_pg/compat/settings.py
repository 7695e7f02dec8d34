"""The one table of Oracle's setting names, and the translation in both directions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from oml_pg.algorithms.nn import ACTIVATIONS
from oml_pg.algorithms.preprocessing.encoders import ordering_keeps_width
from oml_pg.algorithms.registry import ORACLE_ALGORITHMS, find_algorithm
from oml_pg.algorithms.space import Settings
from oml_pg.compat.values import (
    ON_OFF,
    Number,
    OneOf,
    Several,
    Shown,
    Text,
    Values,
    Whole,
    constants,
    switch,
    word,
)
from oml_pg.dataset import Shape
from oml_pg.errors import OptionError, suggest
from oml_pg.features.target import MAX_CLASSES

Conversion = Callable[[Any, Shape], Any]

_PER_LAYER = {"widths": "width", "activations": "activation"}


@dataclass(frozen=True)
class Setting:
    algorithms: tuple[str, ...]
    name: str
    """Oracle's in capitals. Where it has none, the native one."""
    native: str | None
    """None: it is checked, but cannot change the model."""
    values: Values
    units: tuple[Conversion, Conversion] | None = None
    """To the native unit and back, where the two differ."""

    @property
    def subject(self) -> str:
        """Equal for the names that set the same thing."""
        return _PER_LAYER.get(self.native or "") or self.native or self.name


def _columns_tried(share: float, shape: Shape) -> float:
    # Where a category may become several columns, only a fraction names the same share again.
    count = share * shape.n_features
    return max(1, int(count)) if ordering_keeps_width(shape) else count


_MTRY: tuple[Conversion, Conversion] = (
    lambda count, shape: min(1.0, (count + 1e-9) / shape.n_features) if count else 1.0,
    _columns_tried,
)
_DEPTH: tuple[Conversion, Conversion] = (lambda depth, _: depth - 1, lambda depth, _: depth + 1)
_DEVIATION: tuple[Conversion, Conversion] = (
    lambda deviation, shape: deviation / math.sqrt(shape.n_features / 2),
    lambda width, shape: width * math.sqrt(shape.n_features / 2),
)

_ALL, _FORESTS, _GLMS = tuple(ORACLE_ALGORITHMS), ("rf", "extra_trees"), ("glm", "glm_ridge")
_TREES, _SVMS = ("dt", *_FORESTS), ("svm_linear", "svm_gaussian")
_NN, _NB, _GBM, _KERNEL = ("nn",), ("nb",), ("gbm",), ("svm_gaussian",)
_MACHINES, _KM = ("random_machines",), ("km",)
_SCALED = ("glm_ridge", "nn", "nb", *_SVMS, *_MACHINES)
_COUNT, _POSITIVE, _SHARE = Whole(1), Number(), Number(1)
_ANY_SIZE, _ANY_SHARE, _PERCENT = (Number(high, or_zero=True) for high in (1e12, 1, 100))
_MISSING = constants("ODMS_MISSING_VALUE_", "AUTO", "MEAN_MODE", "DELETE_ROW")
_MEAN_FOR_MISSING = constants("ODMS_MISSING_VALUE_", "AUTO", "MEAN_MODE")
_GLM_SOLVER = OneOf(
    "GLMS_SOLVER_", {"CHOL": "newton", "QR": "newton", "LBFGS_ADMM": "lbfgs", "SGD": "lbfgs"}
)
_GLM_DEGREE = OneOf("GLMS_FTR_GEN_", {"QUADRATIC": 2, "CUBIC": 3})
_GLM_CRITERION = OneOf(
    "GLMS_FTR_SEL_", {"AIC": "aic", "SBIC": "bic", "RIC": "ric", "ALPHA_INV": "ric"}
)
_ACTIVATION = OneOf(
    "NNET_ACTIVATIONS_",
    {
        "RELU": "relu",
        "LOG_SIG": "sigmoid",
        "TANH": "tanh",
        "BIPOLAR_SIG": "bipolar",
        "LINEAR": "linear",
    },
)
_NN_REGULARIZER = constants("NNET_REGULARIZER_", "NONE", "L2", "HELDASIDE")
_ALGO_NAMES = {
    "DECISION_TREE": ("dt",),
    "GENERALIZED_LINEAR_MODEL": _GLMS,
    "KMEANS": _KM,
    "NAIVE_BAYES": _NB,
    "NEURAL_NETWORK": _NN,
    "RANDOM_FOREST": ("rf",),
    "SUPPORT_VECTOR_MACHINES": _SVMS,
}

TABLE = (
    Setting(_ALL, "ODMS_RANDOM_SEED", "seed", Whole(0, 2**32)),
    Setting(_ALL, "ODMS_ROW_WEIGHT_COLUMN_NAME", "weight", Text()),
    Setting(_ALL, "ODMS_MISSING_VALUE_TREATMENT", "missing", _MISSING),
    Setting(_ALL + _KM, "ODMS_SAMPLING", None, switch("ODMS_SAMPLING_")),
    Setting(_ALL + _KM, "ODMS_SAMPLE_SIZE", "max_rows", Whole(5)),
    Setting(_ALL + _KM, "ODMS_DETAILS", None, switch("ODMS_")),
    *(Setting(own, "ALGO_NAME", None, constants("ALGO_", n)) for n, own in _ALGO_NAMES.items()),
    Setting(_ALL, "CLAS_WEIGHTS_BALANCED", "balanced", ON_OFF),
    Setting(_SCALED, "PREP_AUTO", None, OneOf("", {"ON": True})),
    Setting(("glm", "gbm", *_TREES), "PREP_AUTO", None, ON_OFF),
    Setting((*_TREES, "nb"), "CLAS_MAX_SUP_BINS", "bins", Whole(2)),
    Setting(
        _TREES, "TREE_IMPURITY_METRIC", "impurity", constants("TREE_IMPURITY_", "GINI", "ENTROPY")
    ),
    Setting(_TREES, "TREE_TERM_MAX_DEPTH", "max_depth", Whole(2, 100), _DEPTH),
    Setting(_TREES, "TREE_TERM_MINREC_NODE", "min_samples_leaf", Whole(0)),
    Setting(_TREES, "TREE_TERM_MINREC_SPLIT", "min_samples_split", _COUNT),
    Setting(_TREES, "TREE_TERM_MINPCT_NODE", "min_leaf_percent", _PERCENT),
    Setting(_TREES, "TREE_TERM_MINPCT_SPLIT", "min_split_percent", _PERCENT),
    Setting((*_TREES, "gbm"), "max_depth", "max_depth", _COUNT),
    Setting(("dt", "nb"), "smoothing", "smoothing", _POSITIVE),
    Setting(_FORESTS, "RFOR_NUM_TREES", "n_trees", Whole(1, 65535)),
    Setting(_FORESTS, "RFOR_MTRY", "max_features", _ANY_SIZE, _MTRY),
    Setting(_FORESTS, "RFOR_SAMPLING_RATIO", "sampling_ratio", _SHARE),
    Setting(_FORESTS, "max_features", "max_features", _SHARE),
    Setting(_GLMS, "GLMS_RIDGE_REGRESSION", None, switch("GLMS_RIDGE_REG_")),
    Setting(("glm_ridge",), "GLMS_RIDGE_VALUE", "penalty", _POSITIVE),
    Setting(("glm",), "GLMS_RIDGE_VALUE", None, _POSITIVE),
    Setting(_GLMS, "GLMS_SOLVER", "solver", _GLM_SOLVER),
    Setting(_GLMS, "GLMS_NUM_ITERATIONS", "passes", _COUNT),
    Setting(_GLMS, "GLMS_CONV_TOLERANCE", "tolerance", _SHARE),
    Setting(_GLMS, "GLMS_FTR_SELECTION", "select_terms", switch("GLMS_FTR_SELECTION_")),
    Setting(_GLMS, "GLMS_FTR_GENERATION", "add_powers", switch("GLMS_FTR_GENERATION_")),
    Setting(_GLMS, "GLMS_FTR_GEN_METHOD", "degree", _GLM_DEGREE),
    Setting(_GLMS, "GLMS_FTR_SEL_CRIT", "criterion", _GLM_CRITERION),
    Setting(_GLMS, "GLMS_MAX_FEATURES", "max_terms", Whole(1, 2000)),
    Setting(_GLMS, "GLMS_PRUNE_MODEL", "prunes", switch("GLMS_PRUNE_MODEL_")),
    Setting(_GLMS, "GLMS_REFERENCE_CLASS_NAME", "reference_class", Text()),
    Setting(_GLMS, "GLMS_CONF_LEVEL", None, _SHARE),
    Setting(_GLMS, "GLMS_ROW_DIAGNOSTICS", None, switch("GLMS_ROW_DIAG_")),
    Setting(_GLMS, "GLMS_BATCH_ROWS", None, Whole(0)),
    Setting(_GLMS, "GLMS_SPARSE_SOLVER", None, switch("GLMS_SPARSE_SOLVER_")),
    Setting(_SVMS, "SVMS_KERNEL_FUNCTION", None, constants("SVMS_", "LINEAR", "GAUSSIAN")),
    Setting(_SVMS + _MACHINES, "SVMS_COMPLEXITY_FACTOR", "complexity", _POSITIVE),
    Setting(_SVMS + _MACHINES, "SVMS_EPSILON", "epsilon", _ANY_SIZE),
    Setting(_SVMS, "SVMS_REGULARIZER", "regularizer", constants("SVMS_REGULARIZER_", "L1", "L2")),
    Setting(_SVMS, "SVMS_CONV_TOLERANCE", "tolerance", _POSITIVE),
    Setting(_SVMS, "SVMS_NUM_ITERATIONS", "iterations", Whole(1, 2**31 - 1)),
    Setting(_SVMS, "SVMS_OUTLIER_RATE", None, _SHARE),
    Setting(_SVMS, "SVMS_SOLVER", None, constants("SVMS_SOLVER_", "IPM", "SGD")),
    Setting(_SVMS, "SVMS_BATCH_ROWS", None, Whole(0)),
    Setting(_KERNEL, "SVMS_STD_DEV", "kernel_width", _POSITIVE, _DEVIATION),
    Setting(_KERNEL + _MACHINES, "SVMS_NUM_PIVOTS", "pivots", Whole(1, 10_000)),
    Setting(_KERNEL + _MACHINES, "kernel_width", "kernel_width", _POSITIVE),
    Setting(_MACHINES, "members", "members", Whole(1, 1000)),
    Setting(("svm_linear",), "SVMS_STD_DEV", None, _POSITIVE),
    Setting(("svm_linear",), "SVMS_NUM_PIVOTS", None, _COUNT),
    Setting(_NN, "NNET_HIDDEN_LAYERS", "layers", Whole(1, 100)),
    Setting(_NN, "NNET_NODES", "width", Whole(1, 10_000)),
    Setting(_NN, "NNET_NODES_PER_LAYER", "widths", Several(Whole(1, 10_000))),
    Setting(_NN, "NNET_ALL_ACTIVATIONS", "activation", _ACTIVATION),
    Setting(_NN, "NNET_ACTIVATIONS", "activations", Several(_ACTIVATION)),
    Setting(_NN, "NNET_REGULARIZER", "regularizer", _NN_REGULARIZER),
    Setting(_NN, "NNET_REG_LAMBDA", "penalty", _ANY_SIZE),
    Setting(_NN, "NNET_HELDASIDE_RATIO", "stopping_share", _SHARE),
    Setting(_NN, "NNET_HELDASIDE_MAX_FAIL", "patience", _COUNT),
    Setting(_NN, "NNET_ITERATIONS", "max_rounds", _COUNT),
    Setting(_NN, "NNET_TOLERANCE", "tolerance", _SHARE),
    Setting(_NN, "NNET_SOLVER", None, constants("NNET_SOLVER_", "LBFGS", "ADAM")),
    Setting(("nn", "gbm"), "learning_rate", "learning_rate", _SHARE),
    Setting(_NB, "NABS_SINGLETON_THRESHOLD", "min_value_share", _ANY_SHARE),
    Setting(_NB, "NABS_PAIRWISE_THRESHOLD", "min_pair_share", _ANY_SHARE),
    Setting(_GBM, "num_trees", "num_trees", _COUNT),
    Setting(_GBM, "num_leaves", "num_leaves", Whole(2, 131_072)),
    Setting(_GBM, "min_data_in_leaf", "min_data_in_leaf", _COUNT),
    Setting(_GBM, "feature_fraction", "feature_fraction", _SHARE),
    Setting(_GBM, "bagging_fraction", "bagging_fraction", _SHARE),
    Setting(_GBM, "lambda_l1", "lambda_l1", _ANY_SIZE),
    Setting(_GBM, "lambda_l2", "lambda_l2", _ANY_SIZE),
    Setting(_GBM, "max_bin", "max_bin", Whole(2, 65535)),
    Setting(_GBM, "extra_trees", "extra_trees", ON_OFF),
    Setting(_KM, "CLUS_NUM_CLUSTERS", "n_clusters", Whole(2, MAX_CLASSES)),
    Setting(_KM, "ODMS_RANDOM_SEED", "seed", Whole(0, 2**32 - 1)),
    Setting(_KM, "KMNS_RANDOM_SEED", "seed", Whole(0, 2**32 - 1)),
    Setting(_KM, "KMNS_ITERATIONS", "iterations", Whole(1, 2**31 - 1)),
    Setting(_KM, "KMNS_CONV_TOLERANCE", "tolerance", _SHARE),
    Setting(_KM, "KMNS_NUM_BINS", "bins", Whole(1, 100)),
    Setting(_KM, "KMNS_MIN_PCT_ATTR_SUPPORT", "min_support", _ANY_SHARE),
    Setting(_KM, "KMNS_DISTANCE", None, constants("KMNS_", "EUCLIDEAN")),
    Setting(_KM, "KMNS_DETAILS", None, constants("KMNS_DETAILS_", "ALL", "HIERARCHY", "NONE")),
    Setting(_KM, "KMNS_SPLIT_CRITERION", None, constants("KMNS_", "SIZE", "VARIANCE")),
    Setting(_KM, "ODMS_MISSING_VALUE_TREATMENT", None, _MEAN_FOR_MISSING),
    Setting(_KM, "PREP_AUTO", "scaled", ON_OFF),
)

VARIANTS: dict[str, dict[str, Shown]] = {
    "glm": {"GLMS_RIDGE_REGRESSION": "GLMS_RIDGE_REG_DISABLE"},
    "glm_ridge": {"GLMS_RIDGE_REGRESSION": "GLMS_RIDGE_REG_ENABLE"},
    "svm_linear": {"SVMS_KERNEL_FUNCTION": "SVMS_LINEAR"},
    "svm_gaussian": {"SVMS_KERNEL_FUNCTION": "SVMS_GAUSSIAN"},
}
"""The settings that tell two algorithms of one model class apart."""

_LEFT_OUT = {
    "ODMS_PARTITION_": "Fit one model on each filtered frame, or keep the column as a feature.",
    "CLAS_COST_": "Use CLAS_WEIGHTS_BALANCED, or fit(metric=...) to tune the threshold.",
    "ODMS_TEXT_": "Make columns from the text in a view, for example with to_tsvector.",
}


def find_setting(algorithm: str, name: str) -> Setting:
    """By Oracle's name or the native one."""
    algorithm = algorithm if algorithm in _KM else find_algorithm(algorithm).name
    own = [setting for setting in TABLE if algorithm in setting.algorithms]
    by_name = {word(setting.native): setting for setting in own if setting.native}
    by_name |= {word(setting.name): setting for setting in own}
    if word(name) in by_name:
        return by_name[word(name)]
    remedies = (remedy for start, remedy in _LEFT_OUT.items() if word(name).startswith(start))
    remedy = next(remedies, suggest(name, [setting.name for setting in own]))
    raise OptionError(f"{algorithm} does not support the setting {name!r}. {remedy}")


def read_settings(algorithm: str, settings: Mapping[str, Any]) -> dict[str, tuple[Setting, Any]]:
    """Each checked value with its setting, by its subject. None is unset."""
    found: dict[str, tuple[Setting, Any]] = {}
    for name, given in settings.items():
        setting = find_setting(algorithm, name)
        if given is None:
            continue
        try:
            value = setting.values.read(given)
        except ValueError:
            message = f"{name} of {algorithm} takes {setting.values}, not {given!r}."
            raise OptionError(message) from None
        if (key := setting.subject) in found:
            raise OptionError(f"{name} sets the same as {found[key][0].name}. Give one of them.")
        needed = VARIANTS.get(algorithm, {}).get(key)
        if needed and needed != setting.values.show(value):
            raise OptionError(
                f"{algorithm} has {name}={needed}. Use the other algorithm for {given}."
            )
        found[key] = setting, value
    return found


def to_native(algorithm: str, settings: Mapping[str, Any], shape: Shape) -> Settings:
    """Complete settings for a fit. The defaults are the first entry of the portfolio."""
    read = read_settings(algorithm, settings)
    if "GLMS_RIDGE_VALUE" in read and "GLMS_RIDGE_REGRESSION" not in read:
        raise OptionError("glm has no ridge for GLMS_RIDGE_VALUE to set. Use glm_ridge.")
    given = {
        setting.native: setting.units[0](value, shape) if setting.units else value
        for setting, value in read.values()
        if setting.native
    }
    _refuse_unfit(given, shape)
    native = {**find_algorithm(algorithm).portfolio(shape)[0], **given}
    return _settle_network(native, given) if algorithm == "nn" else native


def to_oracle(algorithm: str, native: Settings, shape: Shape) -> dict[str, Shown]:
    """What `to_native` turns into the same model. What a fit learns by itself is left out."""
    declared = find_algorithm(algorithm)
    idle = declared.space.keys() - declared.space_for(shape).keys()
    left = {name: value for name, value in native.items() if name not in idle}
    if "widths" in left:
        left.pop("width", None)
    shown = dict(VARIANTS.get(algorithm, {}))
    for setting in TABLE:
        if algorithm in setting.algorithms and setting.native and setting.native in left:
            value = left.pop(setting.native)
            units = setting.units
            shown[setting.name] = units[1](value, shape) if units else setting.values.show(value)
    return shown


def _refuse_unfit(given: Settings, shape: Shape) -> None:
    if "weight" in given:
        raise OptionError(
            "ODMS_ROW_WEIGHT_COLUMN_NAME cannot differ between trials. Give it to a model class."
        )
    if given.get("add_powers") and not given.get("select_terms"):
        raise OptionError("GLMS_FTR_GENERATION needs GLMS_FTR_SELECTION. Enable that too.")
    if not shape.task.has_classes and given.get("balanced"):
        raise OptionError("CLAS_WEIGHTS_BALANCED needs classes. Leave it out for regression.")
    if not shape.task.has_classes and given.get("regularizer") == "l1":
        raise OptionError("SVMS_REGULARIZER can be L1 for classification only. Use L2.")


def _settle_network(native: dict[str, Any], given: Settings) -> Settings:
    """Makes the lists by layer and the number of layers agree."""
    if lengths := [len(given[name]) for name in _PER_LAYER if name in given]:
        native["layers"] = given.get("layers", max(lengths))
    for several, single in _PER_LAYER.items():
        if several not in given:
            continue
        name = find_setting("nn", several).name
        if len(given[several]) == 1:
            native[single] = native.pop(several)[0]
        elif len(given[several]) != native["layers"]:
            raise OptionError(
                f"{name} lists {len(given[several])} layers, and NNET_HIDDEN_LAYERS is "
                f"{native['layers']}. Make them agree."
            )
    if len({ACTIVATIONS[name] for name in native.get("activations", ())}) > 1:
        raise OptionError(
            "NNET_ACTIVATIONS can mix only LOG_SIG, BIPOLAR_SIG and TANH. "
            "Give RELU or LINEAR for all layers or for none."
        )
    if native.get("regularizer") == "none":
        native["penalty"] = 0.0
    return native
