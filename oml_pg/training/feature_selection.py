"""Feature selection as a step of training, for wide tables."""

from dataclasses import replace

from oml_pg.algorithms.gbm import GBM
from oml_pg.search.feature_selection import Columns, SubsetSearch
from oml_pg.training.data import Prepared
from oml_pg.training.run import Training

WIDE = 100
_BUDGET_SHARE = 0.3


def columns_of(prepared: Prepared) -> Columns:
    features = list(prepared.selection.features_by_column.values())
    return Columns(features, prepared.meta_features.associations, prepared.meta_features.values)


def narrowed(training: Training) -> Training:
    """The same run on fewer columns, if many of a wide table's columns do not help."""
    prepared, context = training.prepared, training.context
    columns = columns_of(prepared)
    # Columns chosen on few rows fit those rows' luck, and without a holdout the score would too.
    if len(columns.features) <= WIDE or not context.n_held_out:
        return training
    algorithm = GBM if GBM in context.algorithms else context.algorithms[0]
    reserve = (1 - _BUDGET_SHARE) * context.budget.total
    kept = SubsetSearch(context, algorithm, columns, reserve).run(smallest=False)
    places = enumerate(prepared.selection.features_by_column)
    kept = sorted({*kept, *(place for place, name in places if name in prepared.monotone)})
    # One algorithm judged for all of them, so only a clear case counts.
    if len(kept) > len(columns.features) / 2:
        return training
    training.say(f"Kept the {len(kept)} most useful of {len(columns.features)} columns.")
    features = sorted(feature for column in kept for feature in columns.features[column])
    gate_inputs = prepared.gate_inputs and prepared.gate_inputs.with_features(features)
    selection = prepared.selection.keeping(features, "feature selection found no use for it")
    context = context.with_features(features)
    prepared = replace(
        prepared, selection=selection, dataset=context.dataset, gate_inputs=gate_inputs
    )
    return replace(training, prepared=prepared, context=context)
