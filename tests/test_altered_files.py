"""An exported model whose description was edited is refused, or else shows without a fault."""

from copy import deepcopy

import pytest
from test_moving import altered

import oml_pg as oml
from oml_pg.errors import FormatError
from oml_pg.training.transfer import unpack

SHOWN = ("holdout", "rows", "findings", "left_out", "weights", "score_interval", "coefficients")
GONE = object()


def places(value, path):
    yield path
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value))[:1]:
            yield from places(value[key], (*path, key))


def change(document, path, new):
    for key in path[:-1]:
        document = document[key]
    if new is GONE:
        del document[path[-1]]
    else:
        document[path[-1]] = deepcopy(new)


@pytest.mark.parametrize(
    ("kind", "path", "new"),
    [
        ("narrow", ("holdout", "lift"), GONE),
        ("narrow", ("holdout", "roc", "true_positive_rate", 0), GONE),
        ("narrow", ("holdout", "confusion", "rows"), [[0, 0], [0, 0]]),
        ("narrow", ("rows", "fitted"), GONE),
        ("spend", ("holdout", "pairs", "actual", 0), "1"),
        ("spend", ("holdout",), []),
    ],
)
def test_malformed_chart_data_is_refused(files, db, tmp_path, kind, path, new):
    file = altered(files[kind], tmp_path / "file", lambda d: change(d["details"], path, new))
    with pytest.raises(FormatError, match="damaged"):
        oml.import_model(file)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["narrow", "spend"])
def test_whatever_is_admitted_can_be_shown(files, db, tmp_path, kind):
    details = unpack(files[kind])[0]["details"]
    for path in (p for key in SHOWN if key in details for p in places(details[key], (key,))):
        for new in (GONE, None, "x", [], {}, -1):
            edit = lambda d: change(d["details"], path, new)  # noqa: B023, E731
            try:
                model = oml.import_model(altered(files[kind], tmp_path / "file", edit))
            except FormatError:
                continue
            assert model.name in repr(model) and model.name in model.report(), (path, new)
