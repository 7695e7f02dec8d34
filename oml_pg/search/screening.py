"""The first stage: many trials, each scored cheaply on the same rows."""

from oml_pg.search.blending import MAX_MEMBERS
from oml_pg.search.context import SearchContext
from oml_pg.search.proposals import Proposer
from oml_pg.search.racing import price_of_finishing
from oml_pg.search.runner import Runner
from oml_pg.search.trial import Trial, merit

_LEAST_SHARE, _LEAST_SHARE_ON_A_SAMPLE = 0.45, 0.25
_SMALL_SAMPLE = 5  # Times fewer rows than there are.
_KEPT_PER_ALGORITHM = 5
_MAX_FINALISTS = 10
_NEAR = 1.08


class Screening:
    """Proposes trials until what is left of the budget is needed to finish the leaders."""

    def __init__(self, context: SearchContext) -> None:
        self._context = context
        self._runner = Runner(context, self._reserve)
        self._finalists: list[Trial] = []
        self._members: list[Trial] = []
        self.has_converged = False
        """Whether it ended with time to spare, since further trials would not help."""

    def run(self) -> list[Trial]:
        """The finalists, the most promising first."""
        proposer = Proposer(self._context)

        def propose() -> Trial | None:
            return proposer.ask(is_overdrawn=not self._runner.can_afford_more())

        for trial in self._runner.run(propose, lambda: proposer.is_owed_more):
            proposer.tell(trial)
            if trial.results:
                self._forget_losers(trial)
                self._finalists = self.choose_finalists()
        self._runner.require_success()
        self.has_converged = self._runner.can_afford_more()
        return self._finalists

    def _reserve(self) -> float:
        needed = price_of_finishing(self._context, self._finalists, self._members)
        least = _LEAST_SHARE_ON_A_SAMPLE if self._growth > _SMALL_SAMPLE else _LEAST_SHARE
        return min(needed, (1 - least) * self._context.budget.total)

    @property
    def _growth(self) -> float:
        return self._context.fold_rows / self._context.screening_rows

    def _forget_losers(self, newest: Trial) -> None:
        """Keeps memory and the time of blending flat however long the search runs."""
        peers = [t for t in self._runner.finished if t.results and t.algorithm is newest.algorithm]
        for trial in sorted(peers, key=lambda trial: trial.loss or 0.0)[_KEPT_PER_ALGORITHM:]:
            if trial is not max(peers, key=merit):
                trial.results = {}

    def choose_finalists(self) -> list[Trial]:
        """The members of the best blend, the best single trial, and affordable runners-up."""
        context = self._context
        if not (alive := [trial for trial in self._runner.finished if trial.results]):
            return []
        # On a large table every finalist is dear, because it is fitted again on far more rows.
        size = 2 if self._growth > _SMALL_SAMPLE else 3 if self._growth > 1 else MAX_MEMBERS
        size = size if context.may_blend else 1
        self._members = list(self._runner.scorer.blend(alive, size, context.microseconds).weights)
        finalists = list(dict.fromkeys([*self._members, max(alive, key=merit)]))
        if (
            context.screening_rows < context.fold_rows
            or context.choosing_folds == context.screening_folds
        ):
            return finalists
        # The leaders on one fold are partly lucky. More folds can tell, if their rivals run too.
        for trial in _runners_up(alive):
            more = [*finalists, trial]
            price = price_of_finishing(context, more, self._members)
            is_cheap = price < (1 - _LEAST_SHARE) * context.budget.total
            if trial not in finalists and len(more) <= _MAX_FINALISTS and is_cheap:
                finalists = more
        return finalists


def _runners_up(trials: list[Trial]) -> list[Trial]:
    """Those near the best: first each algorithm's leader, then each one's second, and so on."""
    losses = {trial: trial.loss or 0.0 for trial in trials}
    near = sorted(
        (trial for trial in trials if losses[trial] <= _NEAR * min(losses.values())),
        key=losses.__getitem__,
    )
    place = {t: sum(o.algorithm is t.algorithm for o in near[:n]) for n, t in enumerate(near)}
    return sorted(near, key=place.__getitem__)
