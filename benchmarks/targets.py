"""The project's targets, and where each one's figure stands in a benchmark's output."""

import operator
import re
from dataclasses import dataclass

from accuracy_summary import BEST, CHEAP, DEFAULT, TFIDF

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


def _loss(ours, other, *target, of="geometric mean"):
    pattern = rf"^{ours} against {other}:.* {of} ([\d.]+)"
    return Target(f"Loss, {ours} against {other}, {of}", pattern, *target)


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
        _loss("default", DEFAULT),
        _loss("6 s", DEFAULT, "at most", 1.00),
        _loss("15 s", DEFAULT, "at most", 0.96),
        _loss("15 s", DEFAULT, "at most", 1.05, of="worst"),
        _loss("60 s", BEST, "at most", 1.00),
        _loss("60 s", "15 s", "under", 1.00),
        Target("Tables worse at 60 s than at 15 s", r"beyond noise on (\d+)", "at most", 0),
        _loss("default", TFIDF, "at most", 1.00),
        Target("Model of 15 s in a scan, µs a row", r"^15 s: .* (\d+) µs", "at most", 100),
        Target("Model of 15 s, one row by key, ms", r"^15 s: .* ([\d.]+) ms", "at most", 0.5),
        _loss(CHEAP, DEFAULT, "at most", 1.08),
        Target("Share of 60 s used, median", r"^60 s: .* ([\d.]+) of the", "at least", 0.9),
        Target("Failed runs", r"^Failed runs: (\d+)", "at most", 0),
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
