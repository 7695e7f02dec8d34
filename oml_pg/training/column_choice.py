"""Which of the source's columns become features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oml_pg.checks.findings import Finding
from oml_pg.checks.leakage import Probe, check_columns
from oml_pg.features.codes import with_codes
from oml_pg.features.expressions import Feature, feature_sql
from oml_pg.features.meta_features import MetaFeatures, measure_meta_features
from oml_pg.features.monotone import in_order_only
from oml_pg.features.profiling import sharing_wholes
from oml_pg.features.roles import IGNORE, NUMBER
from oml_pg.features.selection import Selection, describe_readings
from oml_pg.features.sequences import WORDS_BESIDE_A_SEQUENCE, sequences_for, texts_in
from oml_pg.frame.dataframe import find_columns
from oml_pg.frame.plan import Rows
from oml_pg.frame.types import NUMBERS
from oml_pg.options import DEFAULT_PREDICT_MS
from oml_pg.sampling.plan import SplitPlan
from oml_pg.training.algorithms import reads_text
from oml_pg.training.related import (
    without_entity_ids,
)
from oml_pg.training.source import Source
from oml_pg.training.target import Labelling

_COMPARED_ROWS, _COMPARED_CELLS = 2000, 200_000
# Of the limit on scoring. The default one does not cover taking texts apart.
_TEXT_SHARE, _DEFAULT_TEXT_SHARE = 0.8, 1.1


@dataclass(frozen=True)
class Chosen:
    selection: Selection
    meta_features: MetaFeatures
    findings: list[Finding]
    probe: Probe
    sequences: Sequence[Feature] = ()
    """Of the free texts. They are read with the selection, and join it only for the search."""


def choose_features(
    source: Source, labelling: Labelling, withheld: dict[str, str], keeps_all: bool
) -> Chosen:
    """Profiles the columns, and leaves out ids and leaks. OML4Py's classes keep the leaks."""
    options, stats, plan = source.options, labelling.stats, source.plan
    keep = (*options.keep, *filter(None, [options.time_column or None]))
    n_rows = round(stats.n_rows / labelling.pages.share)
    roles = {name: role for name, role in (options.roles or {}).items() if name not in withheld}
    reserved = withheld | source.unused | reserved_columns(plan, source.rows, keep)
    ordered = (options.monotone or {}).keys() - reserved.keys()
    # A constraint says that a number is an amount, and no code, id or date.
    amounts = {
        c.name: NUMBER for c in source.columns if c.name in ordered and c.type.kind in NUMBERS
    }
    offered = source.select_features(reserved, keep, n_rows, amounts | roles)
    offered = in_order_only(offered, options.monotone) if options.monotone else offered
    if source.outcome:
        # The entity's times are not left out, but read as related features.
        unread = {n: why for n, why in offered.left_out.items() if n not in source.outcome.times}
        offered = replace(offered, left_out=unread)
    related = source.related
    offered = without_entity_ids(source, offered, {*keep, *roles})
    if not keeps_all:
        target = source.target_sql, stats.target.task.has_classes
        group = source.bound.unit if plan.group or plan.copies else None
        settled = {*keep, *roles, *ordered, *related.names}
        drawn = source.columns, source.sample, source.n_profiled
        offered = with_codes(source.connection, offered, *drawn, target, settled, group)
    sample = source.sample(min(_COMPARED_ROWS, max(500, _COMPARED_CELLS // len(offered.features))))

    def measure(selection: Selection) -> MetaFeatures:
        expressions = feature_sql(selection.features, source.columns)
        return measure_meta_features(
            source.connection, sample, stats, selection, expressions, source.target_sql
        )

    meta_features = measure(offered)
    probe = Probe(
        source.connection,
        *sharing_wholes(sample, feature_sql(offered.features, source.columns)),
        source.target_sql,
        # The order that drew the sample has most rows of a rare class at its end.
        source.bound.order(options.seed + 1),
        stats.target,
        bool(plan.group),
    )
    kept = [column.name for column in source.columns if keeps_all or column.name in keep]
    checked = probe, offered, meta_features.associations
    selection, findings = check_columns(*checked, kept, roles, related)
    if len(selection.features) < len(offered.features):
        meta_features = measure(selection)
    findings += [Finding("reading", None, line, False) for line in describe_readings(selection)]
    chosen = Chosen(selection, meta_features, findings, probe)
    if keeps_all or not reads_text(options):
        return chosen
    return _with_sequences(chosen, source, sample, stats.target.n_outputs)


def _with_sequences(chosen: Chosen, source: Source, sample: Rows, n_outputs: int) -> Chosen:
    """The checks have seen each frequent word. From here on, a few are enough beside a sequence."""
    features, limit = chosen.selection.features, source.options.max_predict_ms
    room = 1000 * (_TEXT_SHARE * limit if limit else _DEFAULT_TEXT_SHARE * DEFAULT_PREDICT_MS)
    own = [feature for feature in features if feature.column not in source.related.names]
    sequences = sequences_for(source.connection, sample, source.columns, own, room, n_outputs)
    texts = texts_in([*features, *sequences])
    spare = {place for text in texts for place in text.words[WORDS_BESIDE_A_SEQUENCE:]}
    kept = [place for place in range(len(features)) if place not in spare]
    associations = [chosen.meta_features.associations[place] for place in kept]
    return replace(
        chosen,
        selection=chosen.selection.keeping(kept, ""),
        meta_features=replace(chosen.meta_features, associations=associations),
        sequences=sequences,
    )


def withheld_columns(source: Source) -> dict[str, str]:
    """The columns that the options exclude, with the reason."""
    options, listed = source.options, source.options.features
    columns = [column for column in source.columns if column.name != options.target]
    find_columns(columns, listed or ())
    unlisted = [column.name for column in columns if listed and column.name not in listed]
    ignored = [name for name, role in (options.roles or {}).items() if role == IGNORE]
    reason = "not among `features`, which a retraining takes from the deployed version"
    withheld = dict.fromkeys(unlisted, reason) | dict.fromkeys(ignored, "its role is 'ignore'")
    return withheld | (source.outcome.withheld if source.outcome else {})


def reserved_columns(plan: SplitPlan, rows: Rows, keep: Sequence[str]) -> dict[str, str]:
    # The parts of a composite key, such as a shop and a day, are often the best features.
    keys = {"the primary key": rows.primary_key, "the case id": plan.case * plan.has_case_id}
    reasons = {key[0]: reason for reason, key in keys.items() if len(key) == 1}
    reasons = {name: reason for name, reason in reasons.items() if name not in keep}
    roles = {plan.weight: "the weight", plan.group: "the group column"}
    return reasons | {name: reason for name, reason in roles.items() if name}
