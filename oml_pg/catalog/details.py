"""The JSON that a version stores as `details`, and that an exported file holds, as types.

An import validates by them and refuses any other key, so whatever training stores is declared here.
Pydantic is slow to import: do not import this module on the way to a training.
"""

from typing import Annotated, Any, Literal, NotRequired, TypeVar

from pydantic import ConfigDict, Field, FiniteFloat, with_config
from typing_extensions import TypeAliasType, TypedDict

from oml_pg.dataset import LARGEST_INPUT

ROUNDING = 1e-6
"""How far a sum or a score may pass the value that it has in theory."""
_HUGE = 1e150  # A chart can still square it.
_MOST_BINS = 100
_TIME = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}( [0-9:]{8})?$"
_T = TypeVar("_T")

Some = Annotated[list[_T], Field(min_length=1)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]  # PostgreSQL stores no NUL.
Name = Annotated[Text, Field(min_length=1)]
Number = Annotated[float, Field(ge=-_HUGE, le=_HUGE)]
Size = Annotated[float, Field(ge=0, le=_HUGE)]
Share = Annotated[float, Field(ge=0, le=1 + ROUNDING)]
Value = Annotated[float, Field(ge=-LARGEST_INPUT, le=LARGEST_INPUT)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
PositiveCount = Annotated[int, Field(ge=1, lt=2**53)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
# The highest 64-bit hashes round up to 2**63 as a float.
ShortHashes = Annotated[list[Annotated[int, Field(ge=-(2**31), le=2**31)]], Field(max_length=5000)]
Scalar = Text | int | FiniteFloat | bool | None
Json = TypeAliasType("Json", "Scalar | list[Json] | dict[Text, Json]")


class RowCounts(TypedDict):
    labelled: PositiveCount
    null_target: Count
    placeholder: NotRequired[PositiveCount]
    sampled: PositiveCount
    fitted: Count
    scored: Count


class Split(TypedDict):
    """The fields of a `SplitPlan`."""

    case: Some[Name]
    has_case_id: bool
    most_copies: PositiveCount | None
    group: Name | None
    time: Name | None
    weight: Name | None
    cutoff: float
    gap: Annotated[float, Field(ge=0)]
    copies: list[Name]
    common: list[Annotated[str, Field(pattern=r"^-?[0-9]{1,19}$")]]
    time_parts: NotRequired[list[dict[Name, Json]]]


class SplitChoice(TypedDict):
    """What training decided where no option named a time or a group."""

    columns: list[Name]
    """Those that show the time or the entities. None, if a random split was as hard."""
    n_rows: PositiveCount
    scores: NotRequired[tuple[Number | None, Number | None]]
    """Of a quick model: on a random split, and on this one."""
    new_entities: NotRequired[tuple[list[Name], Number | None]]
    """In a split by time: entities that are harder too, and that model's score on new ones."""


class Profile(TypedDict):
    """What `sql/profile.sql` gives: `levels` for a category, and else the four after it."""

    count: Count
    missing: Count
    distinct: Count
    levels: NotRequired[list[tuple[Text, PositiveCount]]]
    min: NotRequired[Value | None]
    max: NotRequired[Value | None]
    mean: NotRequired[Number | None]
    std: NotRequired[Size | None]


class Bins(TypedDict):
    """`features/drift.py` explains them."""

    feature: Name
    null_rate: Share
    shares: Annotated[list[Share], Field(min_length=1, max_length=_MOST_BINS)]
    edges: NotRequired[list[Number]]
    levels: NotRequired[dict[Text, PositiveCount]]


class PredictionBins(Bins):
    held_out_shares: Annotated[list[Share], Field(min_length=1, max_length=_MOST_BINS)]


class Finding(TypedDict):
    kind: Literal[
        "leak",
        "null_leak",
        "id",
        "strong",
        "duplicates",
        "label_jump",
        "reading",
        "related",
        "split",
        "no_holdout",
        "outcome",
        "old_history",
        "baseline",
        "target",
        "algorithm",
        "decision",
        "threshold",
    ]
    column: Name | None
    message: Text
    left_out: bool


class Confusion(TypedDict):
    classes: list[Text]
    rows: list[list[Size]]


class Pairs(TypedDict):
    actual: Some[Number]
    predicted: Some[Number]


class Roc(TypedDict):
    false_positive_rate: Some[Share]
    true_positive_rate: Some[Share]


class PrecisionRecall(TypedDict):
    recall: Some[Share]
    precision: Some[Share]


class Lift(TypedDict):
    share: Some[Share]
    lift: Some[Size]


class CalibrationCurve(TypedDict):
    predicted: Some[Share]
    observed: Some[Share]
    rows: Some[Size]


class Charts(TypedDict, total=False):
    """`docs/reference/report.md` describes each."""

    confusion: Confusion
    pairs: Pairs
    roc: Roc
    precision_recall: PrecisionRecall
    lift: Lift
    calibration: CalibrationCurve


class Effect(TypedDict):
    """A column's partial dependence: for each value, the mean of each output."""

    column: Name
    values: Some[Text | bool | int | Value]
    outputs: Some[Some[Number]]


class FlagRates(TypedDict):
    threshold: Some[Share]
    share: Some[Share]


class CalibrationLine(TypedDict):
    slope: Annotated[float, Field(ge=1e-6, le=1e15)]
    intercept: Annotated[float, Field(ge=-1e15, le=1e15)]


class ThresholdCounts(TypedDict):
    positives: Size
    negatives: Size
    threshold: Some[Share]
    true_positives: Some[Size]
    false_positives: Some[Size]


class Decision(TypedDict):
    """`metrics/decision.py` explains the parts."""

    rule: dict[Name, Any]
    threshold: Share
    flag_rates: NotRequired[FlagRates]
    calibration: NotRequired[CalibrationLine]
    counts: NotRequired[ThresholdCounts]
    margin: NotRequired[Number | None]
    """Of a copy: how far its original's interval reached below the score."""


class Unweighted(TypedDict):
    """Of a training with `weight`: the scored rows with each counted once, for oml.performance."""

    metrics: dict[Name, Number | None]
    counts: NotRequired[ThresholdCounts]


class Winner(TypedDict):
    algorithm: Name
    pipeline: Text
    settings: dict[Text, Json]
    point: dict[Text, Json]


class Seen(TypedDict, total=False):
    """`latest` for a split in time, and else `hashes`."""

    latest: float
    hashes: ShortHashes


class Cases(TypedDict):
    seed: Seed
    below: float
    hashes: ShortHashes
    first: NotRequired[ShortHashes]
    """The lowest of those hashes without their labels, for oml.performance."""


class Coefficients(TypedDict):
    columns: list[Text]
    data: Some[list[Scalar]]


PandasType = Annotated[str, Field(pattern=r"^((u?int|Int|float)(32|64)|bool|object|str|string)$")]
ModelClass = TypedDict(
    "ModelClass",
    {
        "class": Name,
        "given": dict[Name, Text],
        "computed": dict[Name, Text],
        "tables": list[tuple[Name, Some[tuple[Text, PandasType, list[Scalar]]]]],
    },
)


class OutcomeDefinition(TypedDict):
    """The fields of an `Outcome`. A file holds no SQL, so a query in it is empty."""

    table: Name
    within: Name
    measure: NotRequired[Literal["any", "none", "count", "sum"] | None]
    column: NotRequired[Name | None]
    on: NotRequired[dict[Name, Name] | None]
    time_column: NotRequired[Name | None]
    entities: NotRequired[Literal["active", "all"] | None]
    created_column: NotRequired[Name | None]
    schema: NotRequired[Name | None]
    query: NotRequired[Literal[""] | None]


class NamedColumn(TypedDict):
    name: Name
    type: Name


class EventParent(TypedDict):
    schema: Name
    table: Name
    on: Annotated[dict[Name, Name], Field(min_length=1)]


class EventLink(TypedDict):
    parent: EventParent | None
    """The table that has the events' key to the entity, or their time, if they do not."""
    on: Annotated[dict[Name, Name], Field(min_length=1)]
    """Each column of that key, with its equal among the entities."""
    keys_of: Literal["event", "parent"]
    time: NamedColumn
    time_of: Literal["event", "parent"]
    began: NamedColumn | None
    """When a row was made, where that is before its event."""
    amount: NamedColumn | None


class OutcomeLabels(TypedDict):
    definition: OutcomeDefinition
    events: EventLink
    created: NamedColumn | None
    """From when an entity exists."""
    window: PositiveCount
    step: PositiveCount
    """In seconds: the window at its longest, and the time between dates."""
    first: Annotated[str, Field(pattern=_TIME)]
    last: Annotated[str, Field(pattern=_TIME)]
    """The dates of the first and the last labels, in UTC."""
    n_dates: PositiveCount
    happens_once: bool


class Origin(TypedDict):
    model: Name
    version: PositiveCount


class CommonDetails(TypedDict):
    """Of every kind of model."""

    pipeline: Text
    weights: list[tuple[Annotated[int, Field(ge=0, lt=2**31)], Share]]
    """The model's trials, by number, with their shares in it."""
    left_out: list[tuple[Name, Text]]
    findings: list[Finding]
    rows: RowCounts
    share_scanned: Annotated[float, Field(gt=0, le=1)]
    score_interval: tuple[Number | None, Number | None]
    baseline_score: Number | None
    imported: NotRequired[Origin]


class Details(CommonDetails):
    split: Split
    profile: dict[Name, Profile]
    bins: list[Bins]
    prediction_bins: NotRequired[PredictionBins]
    importance: list[tuple[Name, Size]]

    # Of oml.train, and of the model classes that predict.
    holdout: NotRequired[Charts]
    winners: NotRequired[list[Winner]]
    calibrated: NotRequired[bool]
    distilled: NotRequired[int]
    beats_baseline: NotRequired[bool]
    row_security_active: NotRequired[bool]
    seen: NotRequired[Seen | None]
    cases: NotRequired[Cases | None]
    split_choice: NotRequired[SplitChoice]
    unweighted: NotRequired[Unweighted]
    constant_score: NotRequired[Number | None]
    """Where the baseline is the last known value: what a constant answer scores."""
    outcome: NotRequired[OutcomeLabels]
    monotone: NotRequired[dict[Name, Literal[1, -1]]]
    series: NotRequired[PositiveCount]
    kernel_probabilities: NotRequired[dict[Name, Share] | None]
    coefficients: NotRequired[Coefficients]

    effects: NotRequired[list[Effect]]
    decision: NotRequired[Decision]
    model_class: NotRequired[ModelClass]
    cluster_sizes: NotRequired[Some[PositiveCount]]
    registered: NotRequired[bool]


@with_config(ConfigDict(strict=True, extra="forbid", allow_inf_nan=False))
class Exported(Origin):
    """A version's `Summary`, with where it came from and how it was trained."""

    task: Literal["classification", "regression", "clustering", "anomaly"]
    target: Name
    algorithm: Name
    metric: Name
    score: Number | None
    score_source: Literal["holdout", "cross_validation", "training_rows", "given_rows", "none"]
    metrics: dict[Name, Number | None]
    predict_ms: Size
    details: Details
    options: dict[Name, Json]
