"""What a run says while it works: one line for each event."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from oml_pg.catalog.versions import Summary
from oml_pg.executor.memory import describe_limit
from oml_pg.features.selection import describe_left_out
from oml_pg.search.trial import Trial
from oml_pg.training.data import Prepared

if TYPE_CHECKING:
    from oml_pg.catalog.details import Details

Listener = Callable[[str], None]
_SEEN_ROWS = {
    "given_rows": "given rows, which it may have been trained on",
    "training_rows": "of the rows that it was fitted on",
}


def listener_for(progress: bool | Listener | None) -> Listener:
    """By default a run speaks in a terminal or a notebook, and is silent in a pipe."""
    if callable(progress):
        return progress
    if progress is None:
        progress = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    return (lambda line: print(line, file=sys.stderr, flush=True)) if progress else (lambda _: None)


def describe_data(prepared: Prepared) -> list[str]:
    stats, dataset, target = prepared.stats, prepared.dataset, prepared.stats.target
    task = f"{len(target.classes)} classes" if target.task.has_classes else target.task.name
    if target.positive is not None:
        task += f", positive {target.positive!r}"
    n_features = len(dataset.shape.plain_features)
    lines = [
        f"Learning {target.column!r} ({task}) by {prepared.metric.name}, from "
        f"{dataset.shape.n_rows:,} rows and {n_features} feature{'s' * (n_features != 1)}."
    ]
    if prepared.screening:
        lines.append(prepared.screening)
    if prepared.share_scanned < 1:
        lines.append(f"The time budget allowed reading {prepared.share_scanned:.0%} of the table.")
    if prepared.is_short_of_memory:
        lines.append(f"{describe_limit()} made the sample smaller. More memory allows more rows.")
    if stats.n_unlabelled:
        lines.append(f"Left out {stats.n_unlabelled:,} rows without a target.")
    lines += [f"Left out {line}." for line in describe_left_out(prepared.selection.left_out)]
    kept = [asdict(finding) for finding in prepared.findings if not finding.left_out]
    return lines + [f"Note: {describe_finding(finding)}." for finding in kept]


def describe_finding(finding: dict[str, Any]) -> str:
    column, message = finding["column"], finding["message"]
    return str(message) if column is None else f"{column!r}: {message}"


def baseline_name(details: "Details") -> str:
    if "forecast" in details:
        return "seasonal naive"
    if "constant_score" not in details:
        return "a constant answer"
    if "outcome" not in details:
        return "the last known value"
    is_once = details["outcome"]["happens_once"]
    return "whether the event is still to come" if is_once else "the outcome of the previous window"


def describe_score(summary: Summary) -> str:
    details = summary.details
    score, low, high, baseline = (
        "undefined" if value is None else f"{value:.4g}"
        for value in (summary.score, *details["score_interval"], details["baseline_score"])
    )
    if summary.score_source == "none":
        cause = (
            "its history is too short"
            if "forecast" in details
            else "it was registered without a target"
        )
        return f"not scored: {cause}"
    scored = f"{summary.metric} {score} on {details['rows']['scored']:,}"
    if summary.score_source in _SEEN_ROWS:
        return f"{scored} {_SEEN_ROWS[summary.score_source]}"
    source = "held-out" if summary.score_source == "holdout" else "cross-validated"
    return f"{scored} {source} rows (95% interval {low} to {high}; baseline {baseline})"


def describe_trial(trial: Trial) -> str:
    outcome = f"{trial.status}: {trial.error}" if trial.error else f"{trial.score:.6g}"
    return f"trial {trial.number:>3}  {trial.algorithm.name:<12} {trial.seconds:5.1f} s  {outcome}"
