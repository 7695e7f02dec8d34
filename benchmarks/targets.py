"""The project's targets, and where each one's figure stands in a benchmark's output."""

import operator
import re
from dataclasses import dataclass

_RELATIONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    label: str
    pattern: str
    """Its one group is the figure. Of several matches the highest counts."""
    relation: str = ""
    bound: float = 0

    def judge(self, output):
        """The figure, the target and the verdict, as text."""
        wanted = f"{self.relation} {self.bound:g}" if self.relation else "none"
        found = re.findall(self.pattern, output, re.MULTILINE)
        if not found:
            return "", wanted, "not measured"
        shown = max(found, key=lambda figure: float(figure.lstrip(">")))
        if not self.relation:
            return shown, wanted, ""
        if _RELATIONS[self.relation](float(shown.lstrip(">")), self.bound):
            return shown, wanted, "met"
        # ">" marks a peer that was stopped, so the ratio is only known to be higher.
        return shown, wanted, "open" if shown.startswith(">") else "MISSED"


def _loss(seconds, peer, *target, of="geometric mean"):
    pattern = rf"^oml_pg {seconds} s +against {peer.lower()} 60 s:.* {of} ([\d.]+)"
    return Target(f"Loss at {seconds} s against {peer} at 60 s, {of}", pattern, *target)


def _speedups(label, printed_as, *bounds):
    return [
        Target(
            f"{label}, {n_trees} trees",
            rf"^trees{n_trees} +{printed_as} .* (>?[\d.]+)x$",
            "at least",
            bound,
        )
        for n_trees, bound in zip((100, 500), bounds, strict=True)
    ]


TARGETS = {
    "accuracy": [
        _loss(15, "FLAML", "at most", 0.90),
        _loss(15, "AutoGluon", "at most", 0.99),
        _loss(15, "AutoGluon", "at most", 1.10, of="worst"),
        _loss(60, "AutoGluon", "at most", 0.96),
        _loss(6, "AutoGluon"),
    ],
    "cold": [
        Target("Default options, 1,000 rows, cold, s", r"process +([\d.]+) s", "under", 5),
        Target("import oml_pg, s", r"^import oml_pg.* ([\d.]+) s", "under", 1),
    ],
    "scoring": [
        *_speedups("SQL against inline CASE", "inline CASE, JIT on", 5, 5),
        *_speedups("SQL against inline CASE without JIT", "inline CASE, JIT off", 1, 1.5),
        *_speedups("One row against inline CASE", "one row by key", 50, 50),
        Target("One row, 100 trees, ms", r"^trees100 +one row by key +ours +([\d.]+)", "under", 1),
        *_speedups("apply against ADBC and LightGBM", "apply beside ADBC", 1.5, 3),
        *_speedups("apply against read_sql and to_sql", "apply beside read_sql, to_sql", 10, 10),
        *_speedups("Arrays against LightGBM, one thread", "predict, one thread", 5, 5),
    ],
    "reasons": [
        Target("Explaining a row in SQL, ms", r"^default_.* ([\d.]+) ms a row", "under", 100),
        *(
            target
            for name in ("wa_churn", "lending_club", "credit_data")
            for target in (
                Target(
                    f"TreeSHAP's first in our three, {name}, %",
                    rf"^{name} .* ([\d.]+)%",
                    "at least",
                    95,
                ),
                Target(
                    f"Explaining against shap, {name}", rf"^{name} .* (>?[\d.]+)x$", "at least", 10
                ),
            )
        ),
    ],
    "pool": [
        Target("Two workers against one, fixed trials", r"^fixed.* ([\d.]+)x", "at least", 1.8),
        Target("Two workers against one, in train", r"^oml.train, trials.* ([\d.]+)x"),
    ],
    "apply-scaling": [
        Target("apply, time for 10M rows over 1M", r"([\d.]+)x the time", "at most", 11),
        Target("apply, 10M rows, GB", r"([\d.]+) GB", "under", 2),
    ],
    "train-scaling": [
        Target(
            "train, 1M and 10M rows, time over budget", r"([\d.]+) of the budget", "at most", 1.1
        ),
        Target("train, 1M and 10M rows, GB", r"peak ([\d.]+) GB", "under", 2),
    ],
}
