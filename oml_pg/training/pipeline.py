"""Runs the stages in order: prepare, screen, race, refit, calibrate, save."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from oml_pg.catalog.runs import Run
from oml_pg.catalog.versions import Version
from oml_pg.errors import MismatchError, SearchError, TooCostlyError
from oml_pg.features.cost import reading_cost
from oml_pg.frame.proxy import Proxy
from oml_pg.options import TrainOptions
from oml_pg.search.calibrating import calibrated
from oml_pg.search.clamping import clamped, clamped_rows
from oml_pg.search.context import warn_of_mismatch
from oml_pg.search.distilling import likely_cost
from oml_pg.search.nested_cv import EarlyTrials, score_nested
from oml_pg.search.racing import race
from oml_pg.search.refitting import refit
from oml_pg.search.screening import Screening
from oml_pg.search.trial import Trial
from oml_pg.task import ANOMALY
from oml_pg.training.anomalies import train_anomalies
from oml_pg.training.coefficients import describe_coefficients, has_coefficients, testable
from oml_pg.training.decision import describe_decision
from oml_pg.training.feature_selection import narrowed
from oml_pg.training.progress import Listener, describe_finding, describe_score
from oml_pg.training.run import Training, training_run
from oml_pg.training.scoring_cost import cheaper
from oml_pg.training.summary import version_from_search
from oml_pg.versions.save import NewVersion, save_version

T = TypeVar("T")
_NOTABLE_SHARE = 0.05


def train_version(
    frame: Proxy,
    options: TrainOptions,
    listener: Listener,
    claimed: Run | None = None,
    executor: object = None,
) -> Version:
    if options.task == ANOMALY.name:
        return train_anomalies(frame, options, listener, claimed)[0]
    with training_run(frame, options, listener, claimed=claimed, executor=executor) as training:
        save = partial(save_version, training.run, deploy=options.deploy)
        version, decision = search(training, save)
        training.say(f"Score: {describe_score(version.summary)}.")
        if (
            (rule := version.summary.details.get("decision"))
            and rule["rule"]
            and not training.prepared.metric.costs
        ):
            training.say(f"Threshold: {describe_decision(rule, training.prepared.outcome)}.")
        for finding in version.summary.details["findings"][len(training.prepared.findings) :]:
            training.say(f"Note: {describe_finding(dict(finding))}.")
        training.say(f"Saved {version.model!r} version {version.number}. {decision}")
        return version


def search(training: Training, accept: Callable[[NewVersion], T]) -> T:
    """Hands the best model to `accept`, and the next best if that raises `MismatchError`."""
    training = narrowed(training)
    while True:
        early = EarlyTrials(training.context)
        screening = Screening(replace(training.context, on_trial=early.note))
        try:
            finalists = screening.run()
            break
        except TooCostlyError:
            asked = training.prepared, training.options, training.context.executor
            if not (fewer := cheaper(*asked)):
                raise
            training.say("No model was cheap enough. Trying again with fewer features.")
            training = training.on_fewer_features(fewer)
    while finalists:
        if (accepted := _finish(training, finalists, early, accept)) is not None:
            _explain_spare_time(training, screening)
            return accepted
        finalists = screening.choose_finalists()
    raise SearchError(
        "Every candidate was rejected, because its SQL and its arrays disagree. "
        "This is a fault in oml_pg; oml.trials has the details."
    )


def _explain_spare_time(training: Training, screening: Screening) -> None:
    budget, seconds = training.context.budget, training.options.time_budget
    spare = budget.left() / training.context.executor.n_workers
    if seconds is None or training.options.max_trials or spare < _NOTABLE_SHARE * seconds:
        return
    cause = (
        "more trials would fit the luck of the validation rows, and not make the model better"
        if screening.has_converged
        else "the last fits took less time than was kept for them"
    )
    training.say(f"Done {spare:.1f} s early: {cause}.")


def _finish(
    training: Training,
    finalists: list[Trial],
    early: EarlyTrials,
    accept: Callable[[NewVersion], T],
) -> T | None:
    """None if one of these trials was rejected, so that the choice must be made again."""
    context, run, say = training.context, training.run, training.say
    say(f"Finalists: trials {', '.join(str(trial.number) for trial in finalists)}.")
    scorer = race(context, finalists)
    for trial in finalists:
        run.record(trial, reading_cost(training.prepared.selection.features))
    choices = scorer.rank(finalists, context.microseconds, partial(likely_cost, context))
    for choice in testable(context, choices):
        if len(choice.weights) > 1 and not context.may_blend:
            continue
        say(f"Refitting and checking {choice.candidate}.")
        try:
            fitted = refit(context, choice, scorer.loss(choice))
            if not fitted.refitted:
                cause = "The refit did worse" if fitted.n_discarded else "No time was left to refit"
                say(f"{cause}, so it has learned from {fitted.n_rows:,} rows.")
            if n_fits := fitted.n_distilled:
                fits = f"{n_fits} fits" if n_fits > 1 else "one fit"
                say(f"Distilled {fits} of networks or kernels into one small network.")
            calibrates = not has_coefficients(context)
            if calibrates:
                fitted = calibrated(context, scorer, choice, fitted)
            nested = score_nested(
                context, scorer, early.scored_by(scorer) or finalists, calibrates=calibrates
            )
            saved = fitted
            if training.prepared.stats.is_never_negative:
                saved, nested = clamped(fitted), nested and clamped_rows(nested)
            new = version_from_search(training.prepared, scorer, choice, saved, nested)
            unclamped = replace(new.final, graph=fitted.final)
            if table := describe_coefficients(context, choice, fitted, unclamped):
                new.summary.details["coefficients"] = table
            return accept(new)
        except MismatchError as error:
            warn_of_mismatch(choice.candidate, error)
            if len(choice.weights) == 1:
                (trial,) = choice.weights
                trial.fail(error)
                context.on_trial(trial)
                break
    return None
