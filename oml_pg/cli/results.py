"""What a command tells a program that runs it: an exit code, and with --json one object."""

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from oml_pg.errors import Error, JobError, TransientError

if TYPE_CHECKING:
    from oml_pg.api.models import Model


class Status(IntEnum):
    """The exit codes. Typer gives 2 for arguments that it cannot parse."""

    OK = 0
    ERROR = 1
    HELD_BACK = 3
    DRIFT = 4
    PERFORMANCE_DROP = 5
    JOB_FAILED = 6
    TRY_AGAIN = 7


class Result(NamedTuple):
    fields: dict[str, Any]
    status: Status = Status.OK

    def as_json(self) -> str:
        from pydantic_core import to_json

        whole = {"status": self.status.name.lower(), **self.fields}
        return to_json(whole, inf_nan_mode="null", fallback=_plain).decode()


def _plain(value: Any) -> object:
    import numpy as np
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        return value.astype(object).where(value.notna(), None).to_dict("records")
    return value.item() if isinstance(value, np.generic) else str(value)


def status_of(error: Error) -> Status:
    if isinstance(error, JobError):
        return Status.JOB_FAILED
    return Status.TRY_AGAIN if isinstance(error, TransientError) else Status.ERROR


def about(model: "Model", **more: Any) -> dict[str, Any]:
    return {"model": model.name, "schema": model.schema, "version": model.version, **more}


def trained(model: "Model", asked_to_deploy: bool | None, **more: Any) -> Result:
    """A version that was not meant to be deployed is not held back."""
    held_back = None if asked_to_deploy is False else model.held_back
    fields = about(model, deployed=model.deployed, held_back=held_back, **more)
    fields |= {"algorithm": model.algorithm, "metric": model.metric, "metrics": model.metrics}
    fields |= {"beats_baseline": model.beats_baseline, "findings": model.findings}
    return Result(fields, Status.HELD_BACK if held_back else Status.OK)
