"""Training without a search: one algorithm with given settings, fitted on all rows."""

import math
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from oml_pg.algorithms.base import Limits, Signal
from oml_pg.algorithms.common import chosen_rows
from oml_pg.algorithms.space import Settings
from oml_pg.catalog.versions import Version
from oml_pg.dataset import Batch
from oml_pg.errors import Error, SearchError
from oml_pg.scoring.predictor import Predictor
from oml_pg.search.blending import Ensemble, OutOfFoldScorer
from oml_pg.search.context import SearchContext
from oml_pg.search.fitting import FitResult
from oml_pg.search.nested_cv import score_nested
from oml_pg.search.refitting import Refit
from oml_pg.training.run import Training
from oml_pg.training.summary import version_from_search
from oml_pg.versions.save import save_version

_UNLIMITED = Limits(microseconds=math.inf, effort=math.inf)


def fit_fixed(
    training: Training, settings: Settings, describe: Callable[[Predictor, Batch], Any]
) -> tuple[Version, str]:
    """Fits the run's one algorithm. Gives the version, and what was decided about deploying it.

    `describe` gets the model and the rows that it learned from, and gives its class's record.
    """
    context, prepared = training.context, training.prepared
    (algorithm,), dataset = context.algorithms, context.dataset
    n_rows = dataset.shape.n_rows
    if algorithm.takes is Signal.NUMBERS:
        # The trees' limit on rows only saves time. The others' limits bound memory.
        algorithm = replace(algorithm, max_rows=lambda shape: shape.n_rows)
    trial = context.new_trial(algorithm, settings)

    # The folds give the score, the threshold and the point at which to stop early.
    needs_more = context.metric.tunes_threshold or context.metric.rule or not context.n_held_out
    folds = context.choosing_folds if needs_more else context.screening_folds
    limits = _limits(context, len(folds))
    futures = [context.submit(trial.candidate, n, n_rows, limits, may_kill=False) for n in folds]
    trial.results = dict(enumerate(map(_result, futures)))
    settled = trial.candidate.with_settings(trial.learned)
    alone = replace(_UNLIMITED, cores=context.executor.n_workers)
    final = _result(
        context.submit(settled, None, n_rows, alone, with_held_out=True, may_kill=False)
    )

    scorer, choice = OutOfFoldScorer(dataset, context.metric, folds), Ensemble({trial: 1.0})
    trial.score, trial.loss = scorer.score(choice), scorer.loss(choice)
    trial.seconds = sum(result.seconds for result in (*trial.results.values(), final))
    context.on_trial(trial)
    wanted = min(prepared.stats.n_labelled, settings.get("max_rows", math.inf))
    if final.n_rows < wanted and not training.options.time_budget:
        warnings.warn(
            f"To bound memory, {algorithm.name} was fitted on a sample of {final.n_rows:,} of the "
            f"{prepared.stats.n_labelled:,} rows. With fewer columns it takes more rows.",
            stacklevel=4,
        )
    rows = chosen_rows(dataset.take(slice(final.n_rows)), settings)
    first = trial.results[0].graph
    refit = Refit(final.graph, final.library_outputs, first, len(rows), frozenset([trial]))
    nested = score_nested(context, scorer, [trial], calibrates=False)
    new = version_from_search(prepared, scorer, choice, refit, nested)
    new.summary.details["model_class"] = describe(new.final, rows)
    return save_version(training.run, new, training.options.deploy)


def _limits(context: SearchContext, n_folds: int) -> Limits:
    """Under a time budget the folds get a third of it, and the refit follows what they learn."""
    if (end := context.budget.deadline()) is None:
        return _UNLIMITED
    seconds = max(0.1, (end - time.monotonic()) / 3)
    return Limits(math.inf, seconds / n_folds, time.monotonic() + seconds)


def _result(future: Future[FitResult]) -> FitResult:
    try:
        return future.result()
    except Error:
        raise
    except Exception as error:
        raise SearchError(f"The fit failed. Check the settings against this: {error!r}") from error
