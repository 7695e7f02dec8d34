"""Feature selection as a step of training, for wide tables."""

from oml_pg.algorithms.gbm import GBM
from oml_pg.algorithms.glm import GLM_RIDGE
from oml_pg.features.expressions import positions_by_column
from oml_pg.search.feature_selection import Columns, SubsetSearch
from oml_pg.training.data import Prepared
from oml_pg.training.run import Training

WIDE = 100
_BUDGET_SHARE = 0.3


def columns_of(prepared: Prepared) -> Columns:
    plain = [feature for feature in prepared.selection.features if not feature.is_sequence]
    features = list(positions_by_column(plain).values())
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
    plain = context.with_features(context.dataset.shape.plain_features)
    search = SubsetSearch(plain, algorithm, columns, reserve)
    useful = search.run(smallest=False)
    # That search has not seen what a free text's own learner makes of it.
    needed = {*prepared.monotone, *(f.column for f in prepared.selection.features if f.is_sequence)}
    by_column = prepared.selection.features_by_column
    kept = [own for n, (name, own) in enumerate(by_column.items()) if n in useful or name in needed]
    # One algorithm judged for all of them, so only a clear case counts.
    if len(kept) > len(columns.features) / 2:
        return training
    # Trees find no use for many weak columns that together say much.
    if GLM_RIDGE in context.algorithms and search.loses_to(GLM_RIDGE):
        return training
    training.say(f"Kept the {len(kept)} most useful of {len(columns.features)} columns.")
    places = sorted(feature for own in kept for feature in own)
    prepared = prepared.keeping(places, "feature selection found no use for it")
    return training.on_fewer_features(prepared)
