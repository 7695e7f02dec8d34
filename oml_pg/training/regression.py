"""What the classic regressions need from a run: a fitting task, target and solver."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from oml_pg.algorithms.base import Algorithm
from oml_pg.algorithms.glm import AT_OPTIMUM, GLM
from oml_pg.algorithms.poisson import require_counts
from oml_pg.algorithms.registry import choose_algorithms
from oml_pg.algorithms.space import Categorical
from oml_pg.dataset import Dataset
from oml_pg.db.connection import Connection
from oml_pg.errors import OptionError
from oml_pg.features.target import Target, TargetStats
from oml_pg.frame.types import NUMBERS
from oml_pg.options import TrainOptions
from oml_pg.search.layouts import Layout, lay_out
from oml_pg.search.parts import read_space
from oml_pg.search.typing_rules import Rules


def asks_for_regression(options: TrainOptions) -> bool:
    """Then a target of a few whole numbers holds counts, not classes."""
    return not _has_model(options, for_regression=False)


def _has_model(options: TrainOptions, for_regression: bool, without: Sequence[str] = ()) -> bool:
    if options.space is not None:
        rules = Rules(for_regression, options.algorithms, [*options.exclude, *without])
        return rules.is_model(read_space(options.space), None)
    algorithms = choose_algorithms(options.algorithms, options.exclude)
    return any(one.suits(for_regression) and one.name not in without for one in algorithms)


def _names(options: TrainOptions) -> set[str]:
    """The steps that the options ask for by name."""
    return set(options.algorithms or read_space(options.space).step_names) - set(options.exclude)


def rank_classes(
    connection: Connection, stats: TargetStats, options: TrainOptions
) -> tuple[TargetStats, bool]:
    """Gives the statistics, and whether its classes now run from the lowest to the highest."""
    order: Sequence[object] | None = options.order
    if order is None and len(stats.target.classes) > 2 and "ordinal" in _names(options):
        order = _own_order(connection, stats.target) or None
    return (stats, False) if order is None else (_in_order(stats, order), True)


def _in_order(stats: TargetStats, order: Sequence[object]) -> TargetStats:
    """`order` may list labels that no row has."""
    target = stats.target
    if not target.classes:
        raise OptionError("order= lists classes, and a regression has none. Leave it out.")
    ranks = []
    for text in target.classes:
        places = [n for n, given in enumerate(order) if given in (text, target.label(text))]
        if len(places) != 1:
            raise OptionError(
                f"order= must list each class of {target.column!r} once, and it lists "
                f"{target.label(text)!r} {len(places)} times."
            )
        ranks.append(places[0])
    if len(ranks) == 2:  # The model is the same either way, and the positive class stays last.
        return stats
    _, classes, counts = zip(
        *sorted(zip(ranks, target.classes, stats.class_rows, strict=True)), strict=True
    )
    return replace(stats, target=replace(target, classes=classes), class_rows=counts)


def _own_order(connection: Connection, target: Target) -> list[object]:
    """That of numbers, or of an enum. The alphabet's order is none."""
    if target.type.kind in NUMBERS:
        return sorted(map(target.label, target.classes))
    found = connection.execute(
        "SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid = %s::pg_catalog.regtype"
        " ORDER BY enumsortorder",
        [target.type.sql],
    ).fetchall()
    if not found:
        warnings.warn(
            f"The labels of {target.column!r} have no order of their own, so ordinal learns one "
            "from the rows. To state it, give order=[lowest, ..., highest].",
            stacklevel=8,
        )
    return [label for (label,) in found]


def subjects(options: TrainOptions, dataset: Dataset) -> tuple[list[Algorithm], list[Layout]]:
    """What to search. Adjusts a lone algorithm, or refuses a target that it cannot take."""
    limits = options.algorithms, options.exclude, not dataset.shape.n_classes
    layouts, algorithms = lay_out(options.space, *limits), choose_algorithms(*limits)
    if not dataset.shape.n_classes and not _has_model(options, True, without=["poisson"]):
        require_counts(dataset.facts["y"].min())
    if len(layouts) == 1 and layouts[0].is_one_step and layouts[0].algorithm is GLM:
        layouts, algorithms = [], [GLM]  # It has no settings for a space to narrow.
    if algorithms == [GLM] and not layouts and dataset.shape.n_classes:
        space = {name: Categorical((value,)) for name, value in AT_OPTIMUM.items()}
        algorithms = [replace(GLM, space=space, portfolio=lambda shape: [AT_OPTIMUM])]
    return algorithms, layouts
