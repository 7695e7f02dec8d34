"""Gradient-boosted trees, fitted by LightGBM."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oml_pg.algorithms.base import Fit, Portfolio, Problem, define_algorithm, trim_to_cost
from oml_pg.algorithms.preprocessing.encoders import ORDER_LEVELS
from oml_pg.algorithms.space import Categorical, Continuous, Discrete, Settings, Space
from oml_pg.dataset import LARGEST_INPUT, Batch, Floats, Shape
from oml_pg.errors import LibraryError
from oml_pg.metrics.table import Loss
from oml_pg.model.cost import room_for_trees, tree_cost
from oml_pg.model.graph import Node
from oml_pg.model.operators import Affine, Operator, apply_all
from oml_pg.model.trees import Trees

_MAX_ROUNDS, _MAX_LEAVES = 3000, 255
_SPARED_LOSS, _SPARED_GAIN = 0.003, 0.01
_HUBER_WIDTH = 0.3
_ZERO = float(np.float32(1e-35))  # LightGBM reads anything up to this size as 0.
_DEFAULT_LEFT, _MISSING_IS_NAN = 2, 8  # Bits of its decision_type.
_OPTIONAL = ("max_depth", "lambda_l1", "max_bin", "path_smooth")
REPEATABLE = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}

SPACE: Space = {
    "learning_rate": Continuous(0.02, 0.2, log=True),
    "num_leaves": Discrete(3, _MAX_LEAVES, log=True),
    "min_data_in_leaf": Discrete(2, 200, log=True),
    "feature_fraction": Continuous(0.2, 1.0),
    "bagging_fraction": Continuous(0.6, 1.0),
    "lambda_l2": Continuous(0.01, 50.0, log=True),
    "extra_trees": Categorical((False, True)),
}


@dataclass(frozen=True)
class Objective:
    parameters: Settings
    link: tuple[Operator, ...]
    """Turns the summed scores into outputs."""
    has_start: bool = False
    """Whether the problem's last input gives the scores that the trees add to."""


def objective_name(shape: Shape, loss: Loss) -> str:
    if shape.task.has_classes:
        return "binary" if shape.n_classes == 2 else "multiclass"
    return "l1" if loss is Loss.ABSOLUTE else "l2"


def usual_objective(problem: Problem) -> Objective:
    name = objective_name(problem.shape, problem.loss)
    if name == "l1" and any(problem.shape.monotone):
        # LightGBM's l1 sets the leaves anew after a tree is grown, and so takes no constraints.
        misses = np.abs(problem.train.y - np.median(problem.train.y))
        width = _HUBER_WIDTH * float(misses.mean()) or 1.0
        return Objective({"objective": "huber", "alpha": width, "metric": "l1"}, ())
    return Objective({"objective": name}, (problem.link,) if problem.task.has_classes else ())


def usual_leaves(shape: Shape, factor: float = 1.0) -> int:
    """On millions of rows a tree takes long whatever its size, so there they are larger still."""
    leaves = int(max(np.clip(math.sqrt(shape.n_rows) / 3, 6, 100), shape.n_rows / 10_000))
    return min(int(factor * leaves), _MAX_LEAVES)


def _portfolio(shape: Shape) -> Portfolio:
    leaves = usual_leaves(shape)
    floor = int(np.clip(shape.n_rows // 40, 2, 20))
    # With few columns, a tree that lacks one cannot learn their interaction.
    columns = float(np.clip(6 / shape.n_features, 0.7, 1))
    return [
        (0.07, leaves, floor, columns, 1.0, 1.0, False),
        (0.08, max(4, usual_leaves(shape, 0.2)), floor, 0.4, 0.9, 3.0, False),
        (0.07, usual_leaves(shape, 1.5), max(2, floor // 4), 0.9, 1.0, 0.3, True),
        (0.04, usual_leaves(shape, 2), max(2, floor // 2), 0.45, 0.8, 3.0, False),
    ]


def require_lightgbm() -> None:
    try:
        import lightgbm  # noqa: F401
    except (ImportError, OSError) as error:
        raise LibraryError(
            f"LightGBM, which boosting needs, cannot be loaded: {error}.",
            "It needs the OpenMP library, which pip does not install. Run `apt-get install "
            "libgomp1`, `dnf install libgomp` or `brew install libomp`, also where workers run.",
        ) from error


def boost(problem: Problem, settings: Settings, objective: Objective | None = None) -> Fit:
    require_lightgbm()
    import lightgbm

    objective = objective or usual_objective(problem)
    train, valid, limits = problem.train, problem.valid, problem.limits
    n_outputs = problem.shape.n_outputs
    parameters = {name: settings[name] for name in (*SPACE, *_OPTIONAL) if name in settings}
    parameters |= {**_fixed_parameters(problem), **objective.parameters}
    leaves = min(settings["num_leaves"], max(2, len(train) // settings["min_data_in_leaf"]))
    round_effort = n_outputs * _tree_effort(problem, settings, leaves)
    if "num_trees" in settings:
        rounds, valid, problem = settings["num_trees"], None, replace(problem, valid=None)
    elif valid is None:
        rounds = _pinned(settings, len(train))["num_trees"]
    else:
        room = room_for_trees(limits.microseconds, n_outputs)
        by_cost = max(1, room / (n_outputs * tree_cost(leaves, train.x.shape[1])))
        rounds = math.ceil(min(_MAX_ROUNDS, by_cost, max(10, limits.effort / round_effort)))
        if rounds < _MAX_ROUNDS:
            # Few rounds need longer steps to arrive, and many rows have further to go.
            needed = max(12, len(train) / 20_000) / rounds
            parameters["learning_rate"] = max(settings["learning_rate"], min(0.3, needed))

    n_inputs = len(problem.inputs) - objective.has_start
    columns, start = problem.inputs[:n_inputs], problem.inputs[n_inputs:]
    width = sum(node.width for node in columns)
    if (signs := problem.signs[:width]).any():
        # With smoothing, LightGBM accepts some splits that go against a constraint.
        parameters |= {"monotone_constraints": signs.tolist(), "path_smooth": 0}

    def binned(rows: Batch, like: Any = None) -> Any:
        scores = rows.x[:, width:] if start else None
        x, y, weight = rows.x[:, :width], rows.y, rows.weight
        return lightgbm.Dataset(x, y, like, weight, init_score=scores, params=parameters)

    booster = lightgbm.Booster(parameters, data := binned(train))
    if valid is not None:
        booster.add_valid(binned(valid, data), "valid")
    best_rounds = _boost(booster, rounds, problem, patience=10 + 1.5 / parameters["learning_rate"])

    trees = parse_trees(booster.model_to_string(num_iteration=best_rounds))

    def build(n_rounds: int) -> Node:
        kept = trees[: n_rounds * n_outputs]
        parts = [Node(join_boosted(kept[n::n_outputs]), columns) for n in range(n_outputs)]
        add = Affine(np.tile(np.eye(n_outputs), (1 + len(start), 1)), np.zeros(n_outputs))
        return Node(add, (*parts, *start)).then(*objective.link)

    def library(x: Floats) -> Floats:
        raw = booster.predict(x[:, :width], num_iteration=kept_rounds, raw_score=True)
        scores = np.reshape(raw, (len(x), -1)) + (x[:, width:] if start else 0)
        return apply_all(objective.link, scores)

    graph, kept_rounds = trim_to_cost(build, len(trees) // n_outputs, limits)
    return Fit(
        graph,
        library,
        effort=round_effort * booster.current_iteration() + 1e-7 * train.x.size,
        # The best number of rounds grows about as the root of the rows.
        learned={
            "rounds": kept_rounds / len(train) ** 0.5,
            "learning_rate": parameters["learning_rate"],
        },
        kept_share=kept_rounds / max(kept_rounds, booster.current_iteration()),
    )


def _pinned(learned: Settings, n_rows: int) -> Settings:
    return {"num_trees": math.ceil(learned["rounds"] * n_rows**0.5)}


def _fixed_parameters(problem: Problem) -> dict[str, Any]:
    return {
        "num_class": problem.shape.n_outputs,
        # Without it, the nearly flat gradient of a rare class gives leaves that blow up.
        "max_delta_step": 4.0 if problem.task.has_classes else 0.0,
        "min_data_in_bin": 1 if len(problem.train) < 200 else 3,
        "bin_construct_sample_cnt": 50_000,
        "bagging_freq": 1,
        "seed": problem.seed,
        **REPEATABLE,
    }


def _tree_effort(problem: Problem, settings: Settings, leaves: int) -> float:
    n_rows, n_columns = problem.train.x.shape
    columns = n_columns * settings["feature_fraction"]
    histograms = n_rows * (columns + 6) * (1 + math.log2(leaves) / 2)
    return float(4e-5 + 1.5e-8 * n_rows + 4.5e-10 * histograms + leaves * (3e-6 + 7e-7 * columns))


def _boost(booster: Any, rounds: int, problem: Problem, patience: float) -> int:
    """Add rounds while they help. Gives the fewest that are about as good as the best number."""
    losses: list[float] = []
    best_round, best_loss = 1, math.inf
    for done in range(1, rounds + 1):
        cannot_split = booster.update()
        losses.append(-done if problem.valid is None else booster.eval_valid()[0][2])
        if losses[-1] < best_loss:
            best_round, best_loss = done, losses[-1]
        if cannot_split or done - best_round > patience or problem.limits.is_overdue(done / rounds):
            break
    if problem.valid is None:
        return best_round
    # Where little can be learned, a share of the loss would be much of the gain.
    slack = min(_SPARED_LOSS * best_loss, _SPARED_GAIN * (losses[0] - best_loss))
    return 1 + int(np.argmax(np.less_equal(losses, best_loss + slack)))


def parse_trees(model: str) -> list[dict[str, str]]:
    """The text form is read many times faster than `dump_model`, and is as exact."""
    blocks = model.partition("end of trees")[0].split("\nTree=")[1:]
    return [dict(re.findall(r"^(\w+)=(.*)$", block, re.MULTILINE)) for block in blocks]


def join_boosted(trees: list[dict[str, str]]) -> Trees:
    def gather(key: str, dtype: type = np.int32) -> Any:
        return np.array(" ".join(tree[key] for tree in trees).split(), dtype)

    n_leaves = gather("num_leaves")
    n_splits = n_leaves - 1
    first_split = n_splits.cumsum() - n_splits
    first_leaf = n_splits.sum() + n_leaves.cumsum() - n_leaves
    local = np.stack([gather("left_child"), gather("right_child")], axis=1)
    owner = np.repeat(np.arange(len(trees)), n_splits)[:, None]
    children = np.where(local >= 0, first_split[owner] + local, first_leaf[owner] + ~local)

    threshold, decision = gather("threshold", np.float64), gather("decision_type")
    # Where training saw no missing value, LightGBM reads one as 0.
    missing_left = np.where(decision & _MISSING_IS_NAN, decision & _DEFAULT_LEFT, threshold >= 0)
    threshold[threshold == -_ZERO] = np.nextafter(-_ZERO, -1)
    return Trees(
        roots=np.where(n_splits > 0, first_split, first_leaf).astype(np.int32),
        column=gather("split_feature"),
        threshold=threshold.clip(-LARGEST_INPUT, LARGEST_INPUT),
        missing_left=missing_left.astype(bool),
        children=children.astype(np.int32),
        values=gather("leaf_value", np.float64)[:, None],
    )


GBM = define_algorithm("gbm", ORDER_LEVELS, SPACE, _portfolio, boost, pinned=_pinned)
