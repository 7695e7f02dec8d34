"""What frames and series have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import pandas as pd

from oml_pg.errors import OptionError
from oml_pg.frame import cleaning
from oml_pg.frame.arithmetic import rounded
from oml_pg.frame.combining import side_by_side, stacked
from oml_pg.frame.fetch import fetch_aggregates, fetch_frame
from oml_pg.frame.lookup import Names, pick
from oml_pg.frame.partition import DEFAULT_SEED, sample_rows, split_conditions, whole_number
from oml_pg.frame.plan import Column, Plan, Rows, raw, render
from oml_pg.frame.statistics import Statistics
from oml_pg.frame.steps import Limit
from oml_pg.frame.storing import store

if TYPE_CHECKING:
    from oml_pg.frame.dataframe import DataFrame

_PREVIEW_ROWS = 10


class Proxy(Statistics):
    """Columns over rows. A method that gives a proxy runs no query, unless it says so."""

    # Makes NumPy leave `np.float64(2) * series` to the series.
    __array_ufunc__ = None

    def __init__(self, rows: Rows, columns: Sequence[Column]) -> None:
        self._rows = rows
        self._columns = tuple(columns)

    @abstractmethod
    def _with(self, rows: Rows, columns: Sequence[Column]) -> Self:
        """A proxy of this kind for another plan."""

    def _on(self, rows: Rows) -> Self:
        return self._with(rows, self._columns)

    def _chosen(self, names: Names | None) -> Sequence[Column]:
        return self._columns if names is None else pick(self._columns, names)

    @property
    def sql(self) -> str:
        """The query that this proxy stands for."""
        return render(self._rows.select_columns(self._columns, ordered=self._rows.is_sorted))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns. It runs a query."""
        return len(self), len(self._columns)

    def __len__(self) -> int:
        return int(fetch_aggregates(self._rows, ["count(*)"])[0])

    def head(self, n: int = 5) -> Self:
        """The first `n` rows: `frame.head(10)`."""
        return self._on(self._rows.then(Limit(self._rows.order, whole_number(n, "head", 0))))

    def tail(self, n: int = 5) -> Self:
        """The last `n` rows: `frame.tail(10)`."""
        backwards = tuple(key.reversed() for key in self._rows.order)
        return self._on(self._rows.then(Limit(backwards, whole_number(n, "tail", 0))))

    def sample(
        self, frac: float | None = None, n: int | None = None, random_state: int | None = None
    ) -> Self:
        """A share or a number of the rows, the same on every run: `frame.sample(frac=0.1)`."""
        return self._on(sample_rows(self._rows, frac, n, random_state))

    def split(
        self,
        ratio: Sequence[float] = (0.7, 0.3),
        seed: int = DEFAULT_SEED,
        strata_cols: Names | None = None,
        use_hash: bool = True,
        hash_cols: Names | None = None,
        nvl: object = None,
    ) -> list[Self]:
        """Split the rows by shares, the same on every run: `train, test = frame.split((0.8, 0.2))`.

        Rows are assigned by a hash of `hash_cols`, else of the primary key, else of all the
        source's columns. Rows with equal values there stay together, unless `use_hash` is off.
        Each stratum is divided in the same shares.
        """
        options = seed, strata_cols, use_hash, hash_cols, nvl
        rows, parts = split_conditions(self._rows, self._columns, ratio, *options)
        return [self._on(rows.where(raw(part))) for part in parts]

    def KFold(
        self,
        n_splits: int = 3,
        seed: int = DEFAULT_SEED,
        strata_cols: Names | None = None,
        use_hash: bool = True,
        hash_cols: Names | None = None,
        nvl: object = None,
    ) -> list[tuple[Self, Self]]:
        """Pairs of training and test rows, from an even `split`: `frame.KFold(n_splits=5)`."""
        count = whole_number(n_splits, "n_splits", 2)
        options = seed, strata_cols, use_hash, hash_cols, nvl
        rows, parts = split_conditions(self._rows, self._columns, [1 / count] * count, *options)
        folds = [(rows.where(raw(f"NOT ({part})")), rows.where(raw(part))) for part in parts]
        return [(self._on(train), self._on(test)) for train, test in folds]

    def dropna(
        self, how: str = "any", thresh: int | None = None, subset: Names | None = None
    ) -> Self:
        """Leave out rows with missing values: `frame.dropna(subset=["income"])`."""
        return self._on(cleaning.without_gaps(self._rows, self._chosen(subset), how, thresh))

    def drop_duplicates(self, subset: Names | None = None) -> Self:
        """Keep only the first of equal rows: `frame.drop_duplicates(subset=["plan"])`."""
        return self._on(cleaning.without_duplicates(self._rows, self._chosen(subset)))

    def fillna(self, new: object, columns: Names | None = None) -> Self:
        """Put `new` in place of missing values: `frame.fillna(0, columns=["income"])`."""
        return self._with(self._rows, cleaning.filled(self._columns, new, columns))

    def replace(
        self, old: object, new: object, default: object = None, columns: Names | None = None
    ) -> Self:
        """Turn each value in `old` into its partner in `new`, and others into `default` if given.

        Examples:
            >>> frame.replace(["basic", "pro"], ["B", "P"], columns=["plan"])
        """
        return self._with(self._rows, cleaning.replaced(self._columns, old, new, default, columns))

    def round(self, decimals: int = 0) -> Self:
        """Round the numbers to `decimals` places: `frame["income"].round(2)`."""
        decimals = whole_number(decimals, "round")
        return self._with(self._rows, [rounded(column, decimals) for column in self._columns])

    def __round__(self, ndigits: int = 0) -> Self:
        return self.round(ndigits)

    def append(self, other: "Proxy", all: bool = True) -> Self:
        """Add the rows of `other`, pairing columns by position: `frame.append(frame.head())`."""
        both = self._with(*stacked(plan_of(self), plan_of(other)))
        return both if all else both.drop_duplicates()

    def concat(
        self, other: "Proxy | Sequence[Proxy] | Mapping[str, Proxy]", auto_name: bool = False
    ) -> "DataFrame":
        """Add columns of the same rows. A dict's key names a series or prefixes a frame.

        Examples:
            >>> frame.concat({"age_in_months": frame["age"] * 12})
        """
        # Frames are built on this module, and a series gives one here.
        from oml_pg.frame.dataframe import DataFrame

        others: list[Plan] = []
        if isinstance(other, Mapping):
            for key, proxy in other.items():
                rows, columns = plan_of(proxy)
                is_frame = isinstance(proxy, DataFrame)
                others.append((rows, [c.called(f"{key}{c.name * is_frame}") for c in columns]))
        else:
            others.extend(map(plan_of, other if isinstance(other, Sequence) else [other]))
        return DataFrame(*side_by_side(plan_of(self), others, auto_name))

    def materialize(self, table: str | None = None) -> Self:
        """Store the rows in a table, which is temporary if unnamed: `frame.materialize("copy")`."""
        rows = store(self._rows, self._columns, table, "table")
        return self._with(rows, rows.source_columns)

    def create_view(self, view: str | None = None, use_colname: bool = False) -> Self:
        """Store the query as a view. Without a name, store nothing: `frame.create_view("seen")`."""
        if view is None:
            return self._on(self._rows)
        rows = store(self._rows, self._columns, view, "view")
        return self._with(rows, rows.source_columns)

    def _preview(self) -> tuple[pd.DataFrame, bool]:
        # Without a sort, the scan stops early.
        first = Limit(() if self._rows.is_plain_scan else self._rows.order, _PREVIEW_ROWS + 1)
        preview = fetch_frame(self._rows.then(first), self._columns)
        return preview.head(_PREVIEW_ROWS), len(preview) > _PREVIEW_ROWS

    def __repr__(self) -> str:
        preview, has_more = self._preview()
        return repr(preview) + "\n..." * has_more

    def _repr_html_(self) -> str:
        preview, has_more = self._preview()
        table = preview.to_html(escape=True, max_cols=pd.get_option("display.max_columns") or None)
        return table + f"<p>The first {_PREVIEW_ROWS} rows</p>" * has_more


def plan_of(proxy: Proxy) -> tuple[Rows, tuple[Column, ...]]:
    """A proxy's plan, for the stages that build on it."""
    if not isinstance(proxy, Proxy):
        remedy = "oml.push(frame)" if isinstance(proxy, pd.DataFrame) else "oml.sync(table=...)"
        raise OptionError(f"Expected an oml frame, not {type(proxy).__name__}. Use {remedy}.")
    return proxy._rows.seen_through(proxy._columns), proxy._columns
