"""Feature selection as a step of training, for wide tables."""

from dataclasses import replace

from oml_pg.algorithms.gbm import GBM
from oml_pg.search.reduction import Columns, Reduction
from oml_pg.training.preparation import Prepared
from oml_pg.training.setup import Training

WIDE = 100
_BUDGET_SHARE = 0.3


def columns_of(prepared: Prepared) -> Columns:
    features = list(prepared.selection.features_by_column.values())
    return Columns(features, prepared.characteristics.associations, prepared.characteristics.values)


def narrowed(training: Training) -> Training:
    """The same run on fewer columns, if many of a wide table's columns do not help."""
    prepared, bench = training.prepared, training.bench
    columns = columns_of(prepared)
    # Columns chosen on few rows fit those rows' luck, and without a holdout the score would too.
    if len(columns.features) <= WIDE or not bench.n_held_out:
        return training
    judge = GBM if GBM in bench.algorithms else bench.algorithms[0]
    reserve = (1 - _BUDGET_SHARE) * bench.budget.total
    kept = Reduction(bench, judge, columns, reserve).run(smallest=False)
    # One algorithm judged for all of them, so only a clear case counts.
    if len(kept) > len(columns.features) / 2:
        return training
    training.say(f"Kept the {len(kept)} most useful of {len(columns.features)} columns.")
    features = sorted(feature for column in kept for feature in columns.features[column])
    evidence = prepared.evidence and prepared.evidence.with_features(features)
    selection = prepared.selection.keeping(features, "feature selection found no use for it")
    bench = bench.with_features(features)
    prepared = replace(prepared, selection=selection, dataset=bench.dataset, evidence=evidence)
    return replace(training, prepared=prepared, bench=bench)
