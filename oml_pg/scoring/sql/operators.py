"""Each operator's SQL evaluation. A missing value is NaN here, as it is in arrays."""

from collections import Counter
from collections.abc import Sequence
from functools import singledispatch

from oml_pg.db.quoting import float_literal
from oml_pg.model.cost import is_layer, skips_zeros
from oml_pg.model.graph import Node
from oml_pg.model.operators import (
    GELU_RATE,
    LARGEST_BASE,
    LARGEST_EXPONENT,
    LARGEST_LOGIT,
    Affine,
    Bin,
    Features,
    Impute,
    IsMissing,
    Link,
    Lookup,
    Operator,
    Select,
    Standardize,
)
from oml_pg.model.top_splits import traffic
from oml_pg.model.transforms import (
    LARGEST_FACTOR,
    LEAST_FACTOR,
    Curves,
    Hinges,
    MissingAt,
    Products,
    Rescale,
)
from oml_pg.model.tree_forms import tree_forms
from oml_pg.model.trees import Trees
from oml_pg.scoring.sql import loops
from oml_pg.scoring.sql.layers import dense_layer, sparse_layer
from oml_pg.scoring.sql.loops import FLUSH
from oml_pg.scoring.sql.program import CleanedFeature, Program, chain
from oml_pg.scoring.sql.terms import terms
from oml_pg.scoring.sql.trees import translate_trees

_LONGEST_INLINED = 1000
_SPARE_MASK_BYTES = 5e6  # Shared by all ensembles of a model.


def translate_graph(graph: Node, features: Sequence[str], program: Program) -> list[str]:
    """SQL for the graph's outputs, given SQL for its features."""
    forms = tree_forms(graph, traffic)
    n_masked = sum(form.masked_leaves > 0 for form in forms.values())
    spare_bytes = _SPARE_MASK_BYTES / max(1, n_masked)
    values: dict[Node, list[str]] = {}
    n_readers = Counter(source for node in graph.nodes() for source in node.inputs)
    # A layer's loop applies the link behind it, which is then set up once and not for each unit.
    links = {
        node.inputs[0]: form
        for node in graph.nodes()
        if (form := _form_in_a_loop(node)) and n_readers[node.inputs[0]] == 1
    }
    for node in graph.nodes():
        x = (
            [value for source in node.inputs for value in values[source]]
            if node.inputs
            else features
        )
        if isinstance(node.operator, Trees):
            values[node] = translate_trees(node.operator, forms[node], x, program, spare_bytes)
        elif isinstance(node.operator, Affine) and skips_zeros(node.operator, node.inputs):
            values[node] = sparse_layer(node.operator, x, program)
        elif isinstance(node.operator, Affine) and node in links:
            values[node] = dense_layer(node.operator, x, program, links[node])
        elif node.inputs and node.inputs[0] in links:
            values[node] = list(x)
        else:
            values[node] = _translate(node.operator, x, program)
        # Or a graph that reuses a value in layer after layer would double its text each time.
        is_shared = n_readers[node] > 1 and isinstance(node.operator, Affine | Link)
        longest = 0 if is_shared else _LONGEST_INLINED
        values[node] = [v if len(v) <= longest else program.bind(v) for v in values[node]]
    return values[graph]


def _form_in_a_loop(node: Node) -> str | None:
    """The SQL of a link that follows a dense layer."""
    if not isinstance(node.operator, Link) or len(node.inputs) != 1:
        return None
    layer, given = node.inputs[0].operator, node.inputs[0].inputs
    is_dense = isinstance(layer, Affine) and is_layer(layer) and not skips_zeros(layer, given)
    return _ELEMENTWISE.get(node.operator.function) if is_dense else None


@singledispatch
def _translate(operator: Operator, x: Sequence[str], program: Program) -> list[str]:
    raise NotImplementedError(type(operator).__name__)


_translate.register(loops.neighbours)
_translate.register(loops.normal_quantile)
_translate.register(loops.leaf_quantile)
_translate.register(loops.gaussian)
_translate.register(loops.kernels)
_translate.register(loops.distances)
_translate.register(loops.nearest)
_translate.register(loops.curve_sums)
_translate.register(terms)


@_translate.register
def _features(operator: Features, x: Sequence[str], program: Program) -> list[str]:
    return [CleanedFeature(value) for value in x]


@_translate.register
def _select(operator: Select, x: Sequence[str], program: Program) -> list[str]:
    return [x[column] for column in operator.columns]


@_translate.register
def _is_missing(operator: IsMissing, x: Sequence[str], program: Program) -> list[str]:
    return [f"({program.bind(value)} = 'NaN')::integer::float8" for value in x]


@_translate.register
def _impute(operator: Impute, x: Sequence[str], program: Program) -> list[str]:
    values = program.floats(operator.values)
    return [f"coalesce(nullif({value}, 'NaN'), {values}[{n}])" for n, value in enumerate(x, 1)]


@_translate.register
def _lookup(operator: Lookup, x: Sequence[str], program: Program) -> list[str]:
    # NaN is above every number, so `least` turns it into the last row.
    code = f"least({program.bind(x[operator.column])}, {len(operator.table) - 1})"
    row = program.bind(f"greatest({code}, 0)::integer + 1", "integer")
    return [f"{program.floats(column)}[{row}]" for column in operator.table.T]


@_translate.register
def _bin(operator: Bin, x: Sequence[str], program: Program) -> list[str]:
    value = f"nullif({program.bind(x[operator.column])}, 'NaN')"
    return [f"coalesce(width_bucket({value}, {program.floats(operator.edges)})::float8, 'NaN')"]


@_translate.register
def _standardize(operator: Standardize, x: Sequence[str], program: Program) -> list[str]:
    centers, factors = (map(program.scalar, own) for own in (operator.center, operator.factor))
    return [
        f"coalesce((nullif({program.bind(value)}, 'NaN') - {center}) * {factor}, 0)"
        for value, center, factor in zip(x, centers, factors, strict=True)
    ]


@_translate.register
def _affine(operator: Affine, x: Sequence[str], program: Program) -> list[str]:
    if is_layer(operator):
        return dense_layer(operator, x, program)
    uses = (operator.weights != 0).sum(axis=1)
    x = [
        program.bind(value) if n_uses > 1 else value for value, n_uses in zip(x, uses, strict=True)
    ]
    outputs = []
    for weights, bias in zip(operator.weights.T.tolist(), operator.bias, strict=True):
        terms = [
            value if weight == 1 else f"{value} * {program.scalar(weight)}"
            for value, weight in zip(x, weights, strict=True)
            if weight
        ]
        outputs.append(chain("+", [program.scalar(bias), *terms]))
    return outputs


@_translate.register
def _hinges(operator: Hinges, x: Sequence[str], program: Program) -> list[str]:
    def hinge(column: int, knot: float, sign: int) -> str:
        gap = " - ".join([program.bind(x[column]), program.scalar(knot)][::sign])
        return f"least(greatest({gap}, 0), {LARGEST_BASE:g})"

    terms = zip(operator.columns, operator.knots, operator.signs, strict=True)
    return [
        chain("*", [hinge(*factor) for factor in zip(*term, strict=True) if factor[2]] or ["1"])
        for term in terms
    ]


def _clamp(value: str, limit: float) -> str:
    return f"greatest(least({value}, {limit:g}), {-limit:g})"


_ELEMENTWISE = {
    "relu": "greatest({}, 0)",
    "gelu": f"({{0}} * (1 + tanh({GELU_RATE} * {{0}})) / 2)",
    "asinh": "asinh({})",
    "sigmoid": f"(1 / (1 + exp(-{_clamp('{}', LARGEST_LOGIT)})))",
    "tanh": "tanh({})",
    "bipolar": "tanh({} / 2)",
    "square": f"power({_clamp('{}', LARGEST_BASE)}, 2)",
    "cube": f"power({_clamp('{}', LARGEST_BASE)}, 3)",
    "exp": f"exp({_clamp('{}', LARGEST_LOGIT)})",
    "log1p": "ln(1 + greatest({}, 0))",
    "expm1": f"(exp({_clamp('{}', LARGEST_EXPONENT)}) - 1)",
}


@_translate.register
def _link(operator: Link, x: Sequence[str], program: Program) -> list[str]:
    if form := _ELEMENTWISE.get(operator.function):
        return [form.format(program.bind(v) if form.count("{") > 1 else v) for v in x]
    logits = [program.bind(value) for value in x]
    top = program.bind(f"greatest({', '.join(logits)})")
    raised = [
        program.bind(f"exp(greatest({logit} - {top}, {-LARGEST_LOGIT:g}))") for logit in logits
    ]
    total = program.bind(chain("+", raised))
    return [f"({value} / {total})" for value in raised]


@_translate.register
def _curves(operator: Curves, x: Sequence[str], program: Program) -> list[str]:
    # Knots are quantiles, and so rows' values. NaN is above every number, so `least` removes it.
    knots, starts = program.floats(operator.knots), program.floats(operator.knots[:-1])
    last = f"{knots}[{len(operator.knots)}]"
    at = program.bind(f"greatest(least({x[operator.column]}, {last}), {knots}[1])")
    piece = program.bind(f"width_bucket({at}, {starts})", "integer")
    run = program.bind(f"({at} - {knots}[{piece}])")
    return [
        f"({program.floats(values)}[{piece}] + {run} * {program.floats(slopes)}[{piece}])"
        for values, slopes in zip(operator.values.T, operator.slopes.T, strict=True)
    ]


@_translate.register
def _products(operator: Products, x: Sequence[str], program: Program) -> list[str]:
    least, high, low = map(float_literal, (LEAST_FACTOR, LARGEST_FACTOR, -LARGEST_FACTOR))

    def factor(column: int) -> str:
        value = program.bind(x[column])
        clamped = f"greatest(least({value}, {high}), {low})"
        return program.bind(f"(CASE WHEN abs({value}) < {least} THEN 0 ELSE {clamped} END)")

    return [f"({factor(left)} * {factor(right)})" for left, right in operator.pairs.tolist()]


@_translate.register
def _rescale(operator: Rescale, x: Sequence[str], program: Program) -> list[str]:
    factor, center, divisor = map(
        program.floats, (operator.factor, operator.center, operator.divisor)
    )
    return [
        f"((({value} + {FLUSH} - {FLUSH}) * {factor}[{n}] - {center}[{n}]) / {divisor}[{n}])"
        for n, value in enumerate(x, 1)
    ]


@_translate.register
def _missing_at(operator: MissingAt, x: Sequence[str], program: Program) -> list[str]:
    mark = program.scalar(operator.mark)
    return [f"coalesce(nullif({value}, {mark}), 'NaN')" for value in x]
