"""Runs the stages in order: prepare, screen, race, refit, calibrate, save."""

from dataclasses import replace
from functools import partial

from oml_pg.catalog.runs import Run
from oml_pg.catalog.versions import Version
from oml_pg.errors import MismatchError, SearchError
from oml_pg.frame.proxy import Proxy
from oml_pg.options import TrainOptions
from oml_pg.search.calibrating import calibrated
from oml_pg.search.context import warn_of_mismatch
from oml_pg.search.nested_cv import EarlyTrials, score_nested
from oml_pg.search.racing import race
from oml_pg.search.refitting import refit
from oml_pg.search.screening import Screening
from oml_pg.search.trial import Trial
from oml_pg.training.coefficients import describe_coefficients, has_coefficients, testable
from oml_pg.training.feature_selection import narrowed
from oml_pg.training.progress import Listener, describe_score
from oml_pg.training.run import Training, training_run
from oml_pg.training.summary import save_version


def train_version(
    frame: Proxy,
    options: TrainOptions,
    listener: Listener,
    claimed: Run | None = None,
    executor: object = None,
) -> Version:
    with training_run(frame, options, listener, claimed=claimed, executor=executor) as opened:
        training = narrowed(opened)
        early = EarlyTrials(training.context)
        screening = Screening(replace(training.context, on_trial=early.note))
        finalists = screening.run()
        while finalists:
            if version := finish(training, finalists, early):
                return version
            finalists = screening.choose_finalists()
        raise SearchError(
            "Every candidate was rejected, because its SQL and its arrays disagree. "
            "This is a fault in oml_pg; oml.trials has the details."
        )


def finish(training: Training, finalists: list[Trial], early: EarlyTrials) -> Version | None:
    """Save the best that these trials give. None: one of them was rejected, so choose again."""
    context, run, say = training.context, training.run, training.say
    say(f"Finalists: trials {', '.join(str(trial.number) for trial in finalists)}.")
    scorer = race(context, finalists)
    for trial in finalists:
        run.record(trial)
    for choice in testable(context, scorer.rank(finalists, context.microseconds)):
        if len(choice.weights) > 1 and not context.may_blend:
            continue
        say(f"Refitting and checking {choice.candidate}.")
        try:
            fitted, calibrates = refit(context, choice), not has_coefficients(context)
            if calibrates:
                fitted = calibrated(context, scorer, choice, fitted)
            nested = score_nested(
                context, scorer, early.scored_by(scorer) or finalists, calibrates=calibrates
            )
            describe = partial(describe_coefficients, context, choice, fitted)
            prepared, deploy = training.prepared, training.options.deploy
            version, decision = save_version(
                run, prepared, scorer, choice, fitted, deploy, describe, nested
            )
        except MismatchError as error:
            warn_of_mismatch(choice.candidate, error)
            if len(choice.weights) == 1:
                (trial,) = choice.weights
                trial.fail(error)
                context.on_trial(trial)
                break
        else:
            say(f"Score: {describe_score(version.summary)}.")
            say(f"Saved {version.model!r} version {version.number}. {decision}")
            return version
    return None
