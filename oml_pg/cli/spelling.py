"""The command line's names for what an error mentions."""

from oml_pg.errors import Term, as_flag, in_python

_COMMANDS = ("deploy", "train")
# By command, the option for the schema in which it creates something.
_NEW_SCHEMA = {"apply": "table_schema", "import": "model_schema", "train": "model_schema"}


def on_the_command_line(term: Term, command: str = "") -> str:
    if term.name == "new_schema":
        term = term._replace(name=_NEW_SCHEMA.get(command, "schema"))
    if term.kind in ("option", "setting"):
        return as_flag(term)
    if term.kind == "call" and term.name in _COMMANDS:
        return f"oml-pg {term.name}"
    return "table" if term.name == "frame" else in_python(term)
