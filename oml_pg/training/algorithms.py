"""What the options ask the search to try."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from oml_pg.algorithms.base import Algorithm
from oml_pg.algorithms.glm import AT_OPTIMUM, GLM
from oml_pg.algorithms.poisson import require_counts
from oml_pg.algorithms.registry import choose_algorithms, find_step
from oml_pg.algorithms.space import Categorical
from oml_pg.built_in_algorithms import MONOTONE
from oml_pg.checks.findings import Finding
from oml_pg.dataset import Dataset
from oml_pg.options import TrainOptions
from oml_pg.search.parts import read_space
from oml_pg.search.space_checks import Rules
from oml_pg.search.subspaces import Subspace, split_space
from oml_pg.task import CLASSIFICATION, REGRESSION, Task


def asks_for_regression(options: TrainOptions) -> bool:
    """Then a target of a few whole numbers holds counts, not classes."""
    return not _has_model(options, CLASSIFICATION)


def _has_model(options: TrainOptions, task: Task, without: Sequence[str] = ()) -> bool:
    if options.space is not None:
        rules = Rules(task, options.algorithms, [*options.exclude, *without])
        return rules.is_model(read_space(options.space), None)
    algorithms = choose_algorithms(options.algorithms, options.exclude)
    return any(one.suits(task) and one.name not in without for one in algorithms)


def named_steps(options: TrainOptions) -> set[str]:
    """The steps that the options ask for by name."""
    return set(options.algorithms or read_space(options.space).step_names) - set(options.exclude)


def reads_text(options: TrainOptions) -> bool:
    algorithms = choose_algorithms(options.algorithms, options.exclude)
    is_free = options.space is None and not options.monotone
    return is_free and any(algorithm.reads_text for algorithm in algorithms)


def report_unsuited(options: TrainOptions, task: Task) -> list[Finding]:
    """Warns of each algorithm that the options name, and that the search must leave out."""
    is_named = options.algorithms or options.space is not None
    findings = []
    for step in map(find_step, sorted(named_steps(options)) if is_named else ()):
        if isinstance(step, Algorithm) and not step.suits(task):
            message = f"Left out an algorithm: {step.objection}"
            warnings.warn(message, stacklevel=6)
            findings.append(Finding("algorithm", None, message.rstrip("."), False))
    return findings


def what_to_search(
    options: TrainOptions, dataset: Dataset
) -> tuple[list[Algorithm], list[Subspace]]:
    """Adjusts a lone algorithm, or refuses a target that it cannot take."""
    task = dataset.shape.task
    limits = options.algorithms, options.exclude, task
    subspaces, algorithms = split_space(options.space, *limits), choose_algorithms(*limits)
    if options.monotone:
        algorithms = [algorithm for algorithm in algorithms if algorithm.name in MONOTONE]
    if not options.algorithms and not dataset.shape.texts:
        algorithms = [one for one in algorithms if not one.reads_text] or algorithms
    if task == REGRESSION and not _has_model(options, task, without=["poisson"]):
        require_counts(dataset.facts["y"].min())
    if len(subspaces) == 1 and subspaces[0].is_one_step and subspaces[0].algorithm is GLM:
        subspaces, algorithms = [], [GLM]  # It has no settings for a space to narrow.
    if algorithms == [GLM] and not subspaces and task.has_classes:
        space = {name: Categorical((value,)) for name, value in AT_OPTIMUM.items()}
        algorithms = [replace(GLM, space=space, portfolio=lambda shape: [AT_OPTIMUM])]
    return algorithms, subspaces
