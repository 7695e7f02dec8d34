"""The statistics that frames, series and groups offer alike."""

from abc import ABC, abstractmethod
from typing import Any


class Statistics(ABC):
    """A series gives a scalar, a frame a pandas Series, and groups a lazy frame.

    A frame leaves out the columns to which a statistic does not apply.
    """

    @abstractmethod
    def _statistic(self, name: str, skipna: bool, numeric_only: bool) -> Any: ...

    def count(self, numeric_only: bool = False) -> Any:
        """The number of values that are not missing: `frame.count()`."""
        return self._statistic("count", True, numeric_only)

    def nunique(self, dropna: bool = True) -> Any:
        """The number of distinct values: `frame.nunique()`."""
        return self._statistic("nunique", dropna, False)

    def min(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The lowest value of each column: `frame.min()`."""
        return self._statistic("min", skipna, numeric_only)

    def max(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The highest value of each column: `frame.max()`."""
        return self._statistic("max", skipna, numeric_only)

    def sum(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The sum of each column: `frame.sum()`."""
        return self._statistic("sum", skipna, numeric_only)

    def mean(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The mean of each column: `frame.mean()`."""
        return self._statistic("mean", skipna, numeric_only)

    def median(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The median of each column: `frame.median()`."""
        return self._statistic("median", skipna, numeric_only)

    def std(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The sample standard deviation of each column: `frame.std()`."""
        return self._statistic("std", skipna, numeric_only)

    def var(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The sample variance of each column: `frame.var()`."""
        return self._statistic("var", skipna, numeric_only)

    def skew(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The population skewness of each column: `frame.skew()`."""
        return self._statistic("skew", skipna, numeric_only)

    def kurtosis(self, skipna: bool = True, numeric_only: bool = False) -> Any:
        """The population excess kurtosis of each column: `frame.kurtosis()`."""
        return self._statistic("kurtosis", skipna, numeric_only)
