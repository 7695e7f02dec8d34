"""The finalists of a large table are fitted again on more rows."""

import time
from types import SimpleNamespace
from unittest.mock import MagicMock

from oml_pg.search import racing
from oml_pg.search.budget import ClockBudget


def test_a_fit_on_more_rows_stops_early_enough_to_be_checked(monkeypatch):
    monkeypatch.setattr(racing, "OutOfFoldScorer", MagicMock())
    budget = ClockBudget(time.monotonic() + 300, n_workers=2)
    sizes = {"screening_folds": range(1), "screening_rows": 500_000, "fold_rows": 4_000_000}
    context = MagicMock(budget=budget, **sizes)
    racing.race(context, [MagicMock(results={0: SimpleNamespace(seconds=60, n_rows=500_000)})])
    *_, n_rows, limits = context.submit.call_args.args
    assert n_rows > 2_000_000
    assert 5 < budget.deadline() - limits.deadline < 15
