"""What a user can say about a file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from oml_pg.errors import Message, OptionError, invalid_option


class FileKeywords(TypedDict, total=False):
    encoding: str | None
    delimiter: str | None
    quote: str | None
    sheet: str | int | None
    skip: int | None
    footer: int | None
    header: bool | None
    fix_names: bool | None
    decimal: str | None
    thousands: str | None
    date_format: str | Sequence[str] | None
    null: str | Sequence[str] | None


@dataclass(frozen=True)
class FileOptions:
    """None leaves a choice to the reader, which refuses a file that does not settle it."""

    encoding: str | None = None
    delimiter: str | None = None
    quote: str | None = None
    sheet: str | int | None = None
    skip: int | None = None
    footer: int | None = None
    header: bool | None = None
    fix_names: bool = False
    decimal: str | None = None
    thousands: str | None = None
    date_format: Sequence[str] = ()
    null: Sequence[str] = ()

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "FileOptions":
        given = {k: value for k, value in keywords.items() if value is not None and k != "dbtypes"}
        for name in given.keys() & {"date_format", "null"}:
            several = isinstance(given[name], list | tuple | set)
            given[name] = tuple(map(str, given[name] if several else [given[name]]))
        if given.get("delimiter") in ("tab", r"\t"):
            given["delimiter"] = "\t"
        if given.get("thousands") in (".", ","):
            given.setdefault("decimal", "," if given["thousands"] == "." else ".")
        return cls(**given)

    def __post_init__(self) -> None:
        for name in ("delimiter", "quote", "thousands"):
            mark = getattr(self, name)
            if mark is not None and (not isinstance(mark, str) or len(mark) != 1 or mark.isalnum()):
                raise invalid_option(name, f"must be one punctuation mark or space, not {mark!r}")
        for name in ("skip", "footer"):
            count = getattr(self, name)
            if count is not None and (type(count) is not int or count < 0):
                raise invalid_option(name, f"must be a number of lines, not {count!r}")
        if not isinstance(self.header, bool | None):
            raise OptionError(Message("{header} must be True or False. For a line, see {skip=}."))
        if self.decimal not in (None, ".", ",") or self.thousands == (self.decimal or ""):
            raise invalid_option("decimal", "must be '.' or ',', and must differ from thousands")

    def refuse_others(self, kind: str, usable: Collection[str]) -> None:
        for field in fields(self):
            if field.name not in usable and getattr(self, field.name) != field.default:
                raise invalid_option(field.name, f"does not apply to {kind}. Leave it out")
