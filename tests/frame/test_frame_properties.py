"""The proxy against pandas, on seeded random tables and under unusual session settings."""

import operator

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from random_frames import K, S, X, as_source, assert_same, assert_values, random_table
from scipy import stats

import oml_pg as oml

SETTINGS = {
    "TimeZone": "America/St_Johns",
    "DateStyle": "German",
    "IntervalStyle": "sql_standard",
    "extra_float_digits": "-10",
    "bytea_output": "escape",
    "standard_conforming_strings": "off",
}
CASES = [("table", 60), ("keyed", 45), ("view", 50), ("query", 40), ("table", 1), ("view", 0)]


@pytest.fixture(scope="module")
def odd_db(module_db):
    # Without sequential scans, each column would come from another index, in another order.
    for name, value in {**SETTINGS, "enable_seqscan": "off"}.items():
        module_db(f"ALTER DATABASE {module_db.name} SET {name} = '{value}'")
    oml.connect(module_db.dsn())
    return module_db


@pytest.fixture(scope="module", params=range(len(CASES)), ids=lambda seed: str(CASES[seed]))
def case(odd_db, request):
    seed = request.param
    kind, n_rows = CASES[seed]
    local = random_table(seed, n_rows)
    return local, as_source(odd_db, local, kind, f"t{seed}")


@pytest.fixture(scope="module")
def other(odd_db):
    local = random_table(99, 12)
    return local, as_source(odd_db, local, "view", "other")


def test_random_chains_keep_each_column_aligned(case, other):
    random = np.random.default_rng(len(case[0]))

    def step(local, frame):
        by = [str(name) for name in random.choice([X, K, S, "at", "flag"], 2, replace=False)]
        n, rises = int(random.integers(0, 40)), [bool(b) for b in random.integers(0, 2, 2)]
        gaps = str(random.choice(["first", "last"]))
        match random.integers(9):
            case 0:
                return local[local[K] != n % 3], frame[frame[K] != n % 3]
            case 1:
                return local.head(n), frame.head(n)
            case 2:
                return local.tail(n), frame.tail(n)
            case 3:
                return local.dropna(subset=by), frame.dropna(subset=by)
            case 4:
                return local.drop_duplicates(by), frame.drop_duplicates(by)
            case 5:
                return local.assign(t=local["t"].cumsum()), frame.assign(t=frame["t"].cumsum())
            case 6:
                return pd.concat([local, local.head(3)]), frame.append(frame.head(3))
            case 7:
                joined = frame.merge(other[1][[K]], on=K, suffixes=("", ""))
                return local.merge(other[0][[K]], on=K, how="left"), joined
        ordered = local.sort_values(by, ascending=rises, na_position=gaps, kind="stable")
        return ordered, frame.sort_values(by, rises, gaps)

    for _ in range(15):
        local, frame = case
        for _ in range(random.integers(1, 6)):
            local, frame = step(local, frame)
        assert_same(frame, local)
        assert_values(frame[K].pull(), local[K])
        assert len(frame) == len(local)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arithmetic(case):
    local, frame = case
    names = ["add", "sub", "mul", "truediv", "floordiv", "mod"]
    formulas = {
        f"{name} {n}": lambda f, name=name, pair=pair: getattr(operator, name)(*pair(f))
        for name in names
        for n, pair in enumerate(
            [
                lambda f: (f[X], f[K]),
                lambda f: (f[K] * 20_000, -7),
                lambda f: (np.float64(-1.5), f[X]),
                lambda f: (f["flag"], 2),
            ]
        )
    }
    formulas |= {
        "power": lambda f: f[X] ** (f[K] / 2),
        "of two": lambda f: 2 ** f[X],
        "abs": lambda f: abs(-f[X]) + f[K].abs(),
        "round": lambda f: f[X].round() + f["t"].round(2) + (f["t"] * 10).round(-1),
        "text": lambda f: "<" + f[S] + f[S],
        "later": lambda f: f["at"] + pd.Timedelta(days=3, microseconds=5),
        "earlier": lambda f: f["at"] + pd.Timedelta(hours=-1),
        "since": lambda f: (f["at"] - pd.Timestamp("2021-03-15", tz="UTC")) * 2,
    }
    assert_same(frame.assign(**formulas), local.assign(**formulas))
    for name in ("exp", "log", "sqrt", "ceil", "floor", "isnan"):
        assert_values(getattr(frame[X] * 151, name)().pull(), getattr(np, name)(local[X] * 151))
    assert_values(frame[X].log(2).pull(), np.log2(local[X]))
    assert_values((frame[X] / frame[K]).isinf().pull(), np.isinf(local[X] / local[K]))
    assert_values([frame[X].dot(frame[K])], [(local[X] * local[K]).sum()])
    assert_values(frame[X].cumsum(skipna=False).pull(), local[X].cumsum(skipna=False))
    assert_values(frame[X].cumsum(False).pull(), local[X].sort_values(ascending=False).cumsum())


def test_comparisons(case):
    local, frame = case
    pairs = [(X, 0.5), (K, 0.5), (S, "a"), (S, "it's \\ %"), ("at", "2021-03-12 04:00")]
    masks = {
        f"{name} {n}": lambda f, name=name, c=column, v=value: getattr(operator, name)(f[c], v)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
        for n, (column, value) in enumerate(pairs)
    }
    masks |= {
        "columns": lambda f: f[X] <= f[K],
        "false": lambda f: (f[X] > 0) == False,  # noqa: E712
        "xor": lambda f: f["flag"] ^ f[X].isnull(),
        "in": lambda f: f[X].isin([2, 0.5, "a"]) | f[S].isin(["b", "", 1]),
    }
    assert_same(frame.assign(**masks), local.assign(**masks))
    assert (frame[K] > -3).all() == (local[K] > -3).all()
    assert (frame[X] > 7).any() == (local[X] > 7).any()


def test_strings_and_times(case):
    local, frame = case
    text, since = local[S].str, pd.Timestamp("2021-03-13", tz="UTC")
    assert_values(frame[S].len().pull(), text.len())
    assert_values(frame[S].find("a", 1).pull(), text.find("a", 1))
    assert_values(frame[S].count_pattern("[ab]", 2).pull(), text.count("[ab]", 2))
    for part in ("year", "month", "day", "hour", "minute", "second"):
        assert_values(getattr(frame["at"], part).pull(), getattr(local["at"].dt, part))
    assert_values((frame["at"] - since).days.pull(), (local["at"] - since).dt.days)


@pytest.mark.filterwarnings("ignore:.*sample")
@pytest.mark.parametrize("skipna", [True, False])
def test_statistics(case, skipna):
    local, frame = case
    local, frame = (f.assign(far=f["t"] + 1000, same=0.1) for f in case)
    numbers = local.drop(columns=[S, "at"])
    for name in ("sum", "mean", "median", "std", "var", "min", "max"):
        found = getattr(frame, name)(skipna, numeric_only=True)
        assert list(found.index) == list(numbers)
        assert_values(
            found, [getattr(numbers[c].astype(float), name)(skipna=skipna) for c in numbers]
        )
    gaps = "omit" if skipna else "propagate"
    for name in ("skew", "kurtosis"):
        varied = numbers.astype(float).apply(lambda x: x if x.nunique() > 1 else x * np.nan)
        expected = [float(getattr(stats, name)(varied[c], nan_policy=gaps)) for c in varied]
        assert_values(getattr(frame, name)(skipna, numeric_only=True), expected)
    assert_series_equal(frame.count(), local.count())
    assert_series_equal(frame.nunique(skipna), local.nunique(dropna=skipna))
    assert_values(frame[[S, "at"]].max(), [local[S].max(), local["at"].max()])
    assert_values([frame["t"].mean().round(3)], [np.round(local["t"].mean(), 3)])
    assert_frame_equal(frame[[X, K]].describe(), local[[X, K]].describe())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["pearson", "spearman", "kendall"])
def test_correlations(case, method):
    local, frame = (f[[X, "t", K, "flag"]].assign(same=0.1) for f in case)
    expected = local.corr(method, min_periods=2)
    # For Kendall's tau pandas puts 1 on the diagonal even where it is undefined.
    expected.loc["same", "same"] = np.nan
    assert_frame_equal(frame.corr(method), expected)
    assert_frame_equal(
        frame.corr(method, 40).isna(), expected.isna() | local.corr(min_periods=40).isna()
    )


def test_missing_and_replaced_values(case):
    local, frame = case
    gappy = [X, "t", S]
    assert_same(frame.dropna(), local.dropna())
    assert_same(frame.dropna("all", subset=gappy[:2]), local.dropna(how="all", subset=gappy[:2]))
    assert_same(frame.dropna(thresh=6), local.dropna(thresh=6))
    assert_same(frame.fillna(9), local.fillna({X: 9, "t": 9}))
    assert_same(frame.fillna({S: "?", X: 0}), local.fillna({S: "?", X: 0}))
    swap = {"a": "b", "b": "a", "Z": None}
    assert_same(frame.replace(list(swap), list(swap.values())), local.replace({S: swap}))
    codes = frame[S].replace(["a", None], [1, 2.5], default=0)
    assert_values(codes.pull(), np.select([local[S] == "a", local[S].isna()], [1, 2.5], 0))


@pytest.mark.parametrize("how", ["left", "right", "inner", "full"])
def test_merge(case, other, how):
    (local, frame), (theirs, their_frame) = case, other
    for keys, nvl in [([X], True), ([S, "flag"], True), ([X], False)]:
        ours = [f[["id", *keys]].assign(one=1) for f in (local, frame)]
        right = theirs[["id", *keys]]
        if not nvl:
            right = right.fillna(1234.0)
        expected = ours[0].merge(right, how.replace("full", "outer"), keys, suffixes=("_l", "_r"))
        expected = expected.replace(1234.0, np.nan).rename(columns={"one": "one_l"})
        found = ours[1].merge(their_frame[["id", *keys]], on=keys, how=how, nvl=nvl)
        order = ["id_r", "id_l"] if how == "right" else ["id_l", "id_r"]
        assert_same(found, expected.sort_values(order))


@pytest.mark.parametrize("dropna", [True, False])
def test_groupby(case, dropna):
    local, frame = case
    names = ["count", "nunique", "min", "max", "sum", "mean", "median", "std"]
    named = {name: (X, name) for name in names} | {"last": ("at", "max"), "any": ("flag", "max")}
    for keys in ([S], ["flag", X], ["at"]):
        ours, theirs = (
            frame.groupby(keys, dropna),
            local.groupby(keys, dropna=dropna, as_index=False),
        )
        assert_same(ours.agg(**named), theirs.agg(**named))
        assert_same(ours.agg({"t": "sum", K: "min"}), theirs.agg({"t": "sum", K: "min"}))
        assert_same(ours[["t", K]].mean(), theirs[["t", K]].mean())
        assert_same(ours.size(), theirs.size())


def test_crosstab_and_pivot_table(case):
    local, frame = case
    sizes = local.groupby([S, X], dropna=False).size().reset_index(name="count")
    assert_same(frame.crosstab(S, X), sizes)
    shares = sizes["count"] / sizes.groupby(S, dropna=False)["count"].transform("sum")
    assert_same(frame.crosstab(S, X, normalize="index"), sizes.assign(count=shares))
    if len(local) < 2:
        return
    for normalize in (False, "all", "index", "columns"):
        expected = pd.crosstab(local[K], local["flag"], normalize=normalize)
        found = frame.crosstab(K, "flag", pivot=True, normalize=normalize)
        assert_same(found, expected.rename(columns="count_({})".format).reset_index())
    local, frame = local.dropna(), frame.dropna()
    expected = local.pivot_table("t", K, S, "median", margins=True)
    found = frame.pivot_table(K, S, "t", oml.DataFrame.median, margins=True)
    assert_same(found, expected.rename(index=str, columns="median(t)_({})".format).reset_index())


def test_cut(case):
    local, frame = case
    options = [
        {"bins": [-2.5, 0, 1.5, np.inf]},
        {"bins": [-2.5, 0, 1.5], "include_lowest": True},
        {"bins": [-2.5, 0, 2], "right": False, "labels": ["lo'w", "high"]},
        *([{"bins": 4, "precision": 1}, {"bins": 3, "right": False}] if local[X].count() else []),
    ]
    for given in options:
        expected = [None if pd.isna(label) else str(label) for label in pd.cut(local[X], **given)]
        assert frame[X].cut(**given).pull() == expected
    assert_values(
        frame[K].cut([-3, 0, 3], labels=False).pull(), pd.cut(local[K], [-3, 0, 3], labels=False)
    )


def test_parts_cover_the_rows_in_order_and_alike_for_x_and_y(case):
    local, frame = case
    for options in (
        {},
        {"use_hash": False},
        {"strata_cols": "flag"},
        {"hash_cols": [S], "nvl": "a"},
    ):
        ids = []
        for train, test in frame.KFold(3, **options):
            ids.append(test["id"].pull())
            assert_same(test, local.iloc[sorted(ids[-1])])
            assert sorted(train["id"].pull() + ids[-1]) == local["id"].tolist()
        assert sorted(sum(ids, [])) == local["id"].tolist()  # noqa: RUF017
    for take in (lambda f: f.split()[0], lambda f: f.sample(n=7), lambda f: f.sample(0.3)):
        assert take(frame[K]).pull() == local[K][take(frame[["id"]])["id"].pull()].tolist()
    assert len(frame.sample(0.3)) == len(local.sample(frac=0.3))


def test_stored_results(case):
    local, frame = case
    expected = local.sort_values(S, ascending=False, kind="stable").tail(20)
    derived = frame.sort_values(S, ascending=False).tail(20)
    assert_same(derived.materialize(), expected)
    assert_same(derived.create_view(f"Last {len(local)}"), expected)
