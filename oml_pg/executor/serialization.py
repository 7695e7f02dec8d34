"""Packs a task for a host that has another disk and another clock."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import Any

import cloudpickle


@dataclass(frozen=True)
class Payload:
    """Bytes that may hold rows or a password, so they never print."""

    content: bytes = field(repr=False)


def pack_task(
    task: Callable[..., Any], arguments: tuple[Any, ...], folder: Path, clock_lead: float
) -> tuple[Payload, dict[str, Path]]:
    """The task, and the files of `folder` that it names, by the names of their copies."""
    buffer = io.BytesIO()
    packer = _Packer(buffer, folder, clock_lead)
    packer.dump((task, arguments))
    return Payload(buffer.getvalue()), packer.files


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, buffer: io.BytesIO, folder: Path, clock_lead: float) -> None:
        super().__init__(buffer)
        self._folder, self._clock_lead = folder, clock_lead
        self.files: dict[str, Path] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Path) and value.parent == self._folder:
            name = value.name
            if value.exists():
                # A file that has changed gets another name, so no task finds a stale copy.
                status = value.stat()
                name = f"{status.st_mtime_ns}-{status.st_size}-{name}"
                self.files[name] = value
            return _on_this_host, (name,)
        is_record = is_dataclass(value) and not isinstance(value, type)
        if is_record and isinstance(deadline := getattr(value, "deadline", None), float):
            moved = vars(value) | {"deadline": deadline + self._clock_lead}
            return object.__new__, (type(value),), moved
        return super().reducer_override(value)


host_folder: list[Path] = []
"""Set by the process that unpacks tasks."""


def _on_this_host(name: str) -> Path:
    return host_folder[0] / name
