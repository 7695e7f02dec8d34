"""Trains a model of how unusual each row is. It has no target, and needs no search."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from oml_pg.algorithms.anomalies.ensemble import PIPELINE, fit_detector
from oml_pg.catalog.runs import Run
from oml_pg.catalog.versions import Version, load_predictor
from oml_pg.checks.findings import Finding
from oml_pg.dataset import Floats
from oml_pg.db.leases import creation_schema
from oml_pg.errors import DataError
from oml_pg.features.selection import describe_left_out, describe_readings
from oml_pg.features.target import IS_ANOMALY, MIN_ROWS
from oml_pg.frame.proxy import Proxy, plan_of
from oml_pg.model.graph import evaluate
from oml_pg.options import TrainOptions
from oml_pg.scoring.predictor import Predictor
from oml_pg.task import ANOMALY
from oml_pg.training.anomaly_columns import read_features, reading_of
from oml_pg.training.column_choice import withheld_columns
from oml_pg.training.decision import record_of_scores
from oml_pg.training.progress import Listener
from oml_pg.training.run import deployed_before, own_run
from oml_pg.training.source import open_source
from oml_pg.training.summary import Fit, Scores, version_without_search
from oml_pg.versions.promotion.anomalies import Flagged, challenge_by_flags
from oml_pg.versions.promotion.incumbent import open_incumbent
from oml_pg.versions.save import save_version

if TYPE_CHECKING:
    from oml_pg.catalog.details import Decision

DEFAULT_FLAG_RATE = 0.01
_MAX_ROWS, _MAX_CELLS = 200_000, 8_000_000
_LEAST_ROWS, _ROWS_A_SECOND = 2000, 10_000  # Of a time budget.
_COMPARED_ROWS = 10_000
_PROBES, _SHARES = 24, 100_000


def train_anomalies(
    frame: Proxy,
    options: TrainOptions,
    say: Listener,
    claimed: Run | None = None,
    model_class: dict[str, Any] | None = None,
) -> tuple[Version, str]:
    """Gives the version, and what was decided about deploying it."""
    rows, columns = plan_of(frame)
    schema = creation_schema(rows.session, options.schema)
    n_rows = min(_MAX_ROWS, max(_LEAST_ROWS, _ROWS_A_SECOND * (options.time_budget or np.inf)))
    with open_source(rows, columns, options) as opened:
        source, flagged = opened.planned(), None
        if source.n_rows < MIN_ROWS:
            raise DataError(f"Finding anomalies needs at least {MIN_ROWS} rows. Give more.")
        selection, x = read_features(source, int(n_rows), _MAX_CELLS)
        standing = deployed_before(rows.session, schema, options)
        if standing and options.deploy is None:
            old = load_predictor(source.connection, standing)
            given = source.rows, source.columns, withheld_columns(source), ()
            incumbent = open_incumbent(source.connection, standing, old, *given)
            flagged = Flagged.by(
                incumbent, source.read_numbers(incumbent.features, _COMPARED_ROWS)[0]
            )
    features = tuple(selection.features)
    say(f"Learning what is usual from {len(x):,} rows and {len(features)} features.")
    for line in describe_left_out(selection.left_out):
        say(f"Left out {line}.")
    with nullcontext(claimed) if claimed else own_run(frame, options, "train", schema) as run:
        run.record_metric(ANOMALY.default_metric)
        readings = [reading_of(feature, feature.column in options.keep) for feature in features]
        found = fit_detector(x, readings, options.seed, min(1.0, options.max_predict_ms or 1))
        rule = _rule(options, standing)
        model, record = with_threshold(Predictor(features, IS_ANOMALY, found.graph, 0.5), rule)
        probes = _probes(x, found.scores, [feature.n_codes for feature in features])
        checked = probes, evaluate(model.graph, probes)
        fit, metric = Fit("anomaly_ensemble", PIPELINE, len(x)), ANOMALY.default_metric
        scores = Scores(metric, {metric: found.agreement}, "training_rows", len(x))
        new = version_without_search(source, selection, x, model, fit, scores, checked)
        notes = (Finding("reading", None, line, False) for line in describe_readings(selection))
        new.summary.details["findings"] = [cast(Any, asdict(note)) for note in notes]
        new.summary.details["decision"] = record
        if model_class:
            new.summary.details["model_class"] = cast(Any, model_class)
        new = replace(new, challenge=challenge_by_flags(flagged, new.final, source.n_rows))
        version, decision = save_version(run, new, options.deploy)
    say(f"It flags {(found.scores > model.threshold).mean():.2%} of those rows.")
    say(f"Saved {version.model!r} version {version.number}. {decision}")
    return version, decision


def _rule(options: TrainOptions, standing: Version | None) -> Mapping[str, Any]:
    """That of the options or, if they say nothing, the deployed version's."""
    is_silent = not options.rule and options.threshold is None
    if is_silent and standing and standing.summary.task == ANOMALY.name:
        return standing.summary.details.get("decision", {}).get("rule", {})
    return options.rule


def with_threshold(model: Predictor, rule: Mapping[str, Any]) -> tuple[Predictor, "Decision"]:
    """A score is a share of the rows, so a rate's threshold is 1 less that rate.

    The margin takes in the row that is exactly at the rate, whatever the rounding.
    """
    evenly = (np.arange(_SHARES) + 0.5) / _SHARES - 1e-9
    record = record_of_scores(rule or {"flag_rate": DEFAULT_FLAG_RATE}, evenly)
    return replace(model, threshold=record["threshold"]), record


def _probes(x: Floats, scores: Floats, n_codes: list[int]) -> Floats:
    """Usual rows, the most unusual ones, and rows with unseen levels, far values and gaps."""
    real = x[:_PROBES]
    strange = np.where(n_codes, 0.0, 30 * real[:2])
    return np.vstack([real, x[np.argsort(scores)[-8:]], strange, real[:1] * np.nan])
