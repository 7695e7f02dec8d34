"""Keeps a regression's predictions at or above 0, for a target that is never negative."""

from dataclasses import replace

from oml_pg.metrics.intervals import Scored
from oml_pg.model.graph import CLAMP
from oml_pg.search.refitting import Refit


def clamped(refit: Refit) -> Refit:
    return replace(
        refit,
        final=refit.final.then(CLAMP),
        library_outputs=CLAMP.apply(refit.library_outputs),
        before_refit=refit.before_refit.then(CLAMP),
    )


def clamped_rows(scored: Scored) -> Scored:
    return replace(scored, outputs=CLAMP.apply(scored.outputs))
