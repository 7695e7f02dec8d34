"""LightGBM's models and scikit-learn's gradient boosting."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oml_pg.algorithms.gbm import join_boosted, parse_trees
from oml_pg.algorithms.solvers.scikit_trees import join_trees
from oml_pg.algorithms.translation.columns import Column, completed, for_trees, numbers_of
from oml_pg.algorithms.translation.transformers import TRANSFORMERS
from oml_pg.dataset import LARGEST_INPUT, Floats, Integers
from oml_pg.errors import OptionError
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Bin, Link, Operator
from oml_pg.model.trees import Trees

EXP = (Link("expm1"), Affine(np.ones((1, 1)), np.ones(1)))
_CATEGORICAL, _ZERO_IS_MISSING = 1, 4  # Bits of LightGBM's decision_type.
_LIGHTGBM_LINKS: dict[str, tuple[Operator, ...]] = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape"), ()),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), EXP),
    **dict.fromkeys(("binary", "cross_entropy"), (Link("sigmoid"),)),
    "multiclass": (Link("softmax"),),
}


def to_probabilities(logits: Node) -> Node:
    """Of two classes, the second's only."""
    if logits.width == 2:
        logits = logits.then(Affine(np.array([[-1.0], [1.0]]), np.zeros(1)))
    return logits.then(Link("sigmoid" if logits.width == 1 else "softmax"))


def _summed(parts: Sequence[Trees], inputs: tuple[Node, ...], factor: float, start: Any) -> Node:
    """One ensemble for each output."""
    scale = Affine(factor * np.eye(len(parts)), np.full(len(parts), np.ravel(start), float))
    return Node(scale, tuple(Node(trees, inputs) for trees in parts))


class _Sets:
    """Turns a split on a set of categories into a split on one more column: 0 for a member."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = list(columns)
        self._places: dict[tuple[int, bytes], int] = {}

    def rewritten(self, trees: Trees, splits: Integers, bitsets: Sequence[Any]) -> Trees:
        column, threshold = trees.column.copy(), trees.threshold.copy()
        for split, words in zip(splits, bitsets, strict=True):
            bits = np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little")
            column[split] = self._place(int(column[split]), np.flatnonzero(bits))
        threshold[splits] = 0.5
        return replace(trees, column=column, threshold=threshold)

    def _place(self, place: int, members: Integers) -> int:
        if (key := (place, members.tobytes())) not in self._places:
            starts = np.union1d(members, members + 1)
            # A category is cut to a whole number, towards 0.
            edges = np.where(starts == 0, np.nextafter(-1, 0), starts)
            source = self.columns[place]
            table = np.array([1, *~np.isin(starts, members), np.nan])[:, None]
            self._places[key] = len(self.columns)
            self.columns += Column(source.node.then(Bin(source.place, edges)), 0).looked_up(table)
        return self._places[key]


def lightgbm_header(booster: Any) -> dict[str, str]:
    head = booster.model_to_string(num_iteration=1).partition("\nTree=")[0]
    return dict(re.findall(r"^(\w+)=?(.*)$", head, re.MULTILINE))


def translate_lightgbm(step: Any, columns: list[Column], rows: Floats | None) -> Node:
    booster = getattr(step, "booster_", step)
    text, header = booster.model_to_string(), lightgbm_header(booster)
    trees, (objective, *options) = parse_trees(text), header.get("objective", "custom").split()
    decisions = [np.array(tree["decision_type"].split(), np.int32) for tree in trees]
    obstacles = {
        f"the objective {objective!r}": objective not in _LIGHTGBM_LINKS,
        "reg_sqrt": "sqrt" in options,
        "linear_tree": any(tree.get("is_linear") == "1" for tree in trees),
        "zero_as_missing": any((one & _ZERO_IS_MISSING).any() for one in decisions),
        "a model without trees": not trees,
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise OptionError(f"There is no translation for {obstacle}.")

    n_outputs, parts = int(header["num_tree_per_iteration"]), []
    sets = _Sets(_as_category_codes(booster.pandas_categorical or [], text, columns))
    for output in range(n_outputs):
        own = trees[output::n_outputs]
        joined = join_boosted(own)
        is_set = (np.concatenate(decisions[output::n_outputs]) & _CATEGORICAL) > 0
        joined = replace(joined, missing_left=joined.missing_left & ~is_set)
        bitsets = [words for tree in own for words in _lightgbm_bitsets(tree)]
        parts.append(sets.rewritten(joined, np.flatnonzero(is_set), bitsets))
    factor = next((float(one[8:]) for one in options if one.startswith("sigmoid:")), 1.0)
    factor /= len(trees) / n_outputs if "average_output" in header else 1
    scores = _summed(parts, for_trees(sets.columns), factor, 0)
    links = _LIGHTGBM_LINKS[objective]
    return to_probabilities(scores) if n_outputs == 2 else scores.then(*links)


def _lightgbm_bitsets(tree: dict[str, str]) -> list[Integers]:
    """In the order of the tree's categorical splits, whose thresholds number them."""
    if tree["num_cat"] == "0":
        return []
    bounds = np.array(tree["cat_boundaries"].split(), np.intp)
    bitsets = np.split(np.array(tree["cat_threshold"].split(), np.uint32), bounds[1:-1])
    pairs = zip(tree["threshold"].split(), tree["decision_type"].split(), strict=True)
    return [bitsets[int(float(number))] for number, kind in pairs if int(kind) & _CATEGORICAL]


def _as_category_codes(lists: list[list[Any]], model: str, columns: list[Column]) -> list[Column]:
    """LightGBM keeps the lists of its pandas categories, but not which columns they belong to."""
    if not lists:
        return columns
    places = {place for place, column in enumerate(columns) if column.texts is not None}
    if len(places) < len(lists):
        declared = "".join(re.findall(r"^\[categorical_feature: (.*)\]$", model, re.MULTILINE))
        places |= set(map(int, re.findall(r"\d+", declared)))
    if len(places) != len(lists):
        raise OptionError(
            f"It was fitted on {len(lists)} pandas categories, and {len(places)} columns here are "
            "text or declared categorical. Give the columns the types that they had in training."
        )
    columns = list(columns)
    for place, known in zip(sorted(places), lists, strict=True):
        if usage := columns[place].usage:
            usage.categories = known
        codes, values = columns[place].cases(known)
        numbers = {value: number for number, value in enumerate(known)}
        table = [[np.nan if pd.isna(v) else numbers.get(v, np.nan)] for v in values]
        (columns[place],) = codes.looked_up(np.array(table, float))
    return columns


def translate_gradient_boosting(step: Any, columns: list[Column], rows: Floats | None) -> Node:
    if step.init not in (None, "zero"):
        raise OptionError("There is no translation for an estimator as init.")
    double = 2 if step.loss == "exponential" else 1
    start = step._raw_predict_init(np.zeros((1, len(columns)), np.float32))
    parts = [join_trees(list(own), 0) for own in step.estimators_.T]
    inputs = for_trees(numbers_of(*completed(columns, rows)))
    scores = _summed(parts, inputs, double * step.learning_rate, double * start)
    return to_probabilities(scores) if hasattr(step, "classes_") else scores


def translate_histogram_boosting(step: Any, columns: list[Column], rows: Floats | None) -> Node:
    if not isinstance(step.loss, str):
        raise OptionError("There is no translation for a loss of your own.")
    if step._preprocessor is not None:
        # It encodes the categories itself, and puts them first.
        flagged = list(zip(columns, step.is_categorical_, strict=True))
        encoder = step._preprocessor.named_transformers_["encoder"]
        columns = TRANSFORMERS["OrdinalEncoder"](encoder, [c for c, flag in flagged if flag], rows)
        columns += [column for column, flag in flagged if not flag]
    sets = _Sets(columns)
    parts = [_join_histogram_trees(own, sets) for own in zip(*step._predictors, strict=True)]
    scores = _summed(parts, for_trees(sets.columns), 1, step._baseline_prediction)
    if hasattr(step, "classes_"):
        return to_probabilities(scores)
    return scores.then(*EXP) if step.loss in ("poisson", "gamma") else scores


def _join_histogram_trees(predictors: Sequence[Any], sets: _Sets) -> Trees:
    nodes = np.concatenate([predictor.nodes for predictor in predictors])
    sizes = np.array([len(predictor.nodes) for predictor in predictors])
    starts, is_split = sizes.cumsum() - sizes, nodes["is_leaf"] == 0
    number = np.where(is_split, is_split.cumsum(), is_split.sum() + (~is_split).cumsum()) - 1
    children = np.stack([nodes["left"], nodes["right"]], axis=1) + np.repeat(starts, sizes)[:, None]
    splits = nodes[is_split]
    trees = Trees(
        roots=number[starts].astype(np.int32),
        column=splits["feature_idx"].astype(np.int32),
        threshold=splits["num_threshold"].clip(-LARGEST_INPUT, LARGEST_INPUT),
        missing_left=splits["missing_go_to_left"].astype(bool),
        children=number[children[is_split]].astype(np.int32),
        values=np.array(nodes["value"][~is_split, None]),
    )
    bitsets = [
        one.raw_left_cat_bitsets[index]
        for one in predictors
        for index in one.nodes["bitset_idx"][one.nodes["is_categorical"] > 0]
    ]
    return sets.rewritten(trees, np.flatnonzero(splits["is_categorical"]), bitsets)
