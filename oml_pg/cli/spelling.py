"""The command line's names for what an error mentions."""

import argparse

from oml_pg.errors import Term, as_flag, as_load_command, in_python, setting

_COMMANDS = ("deploy", "train")
# By command, the option for the schema in which it creates something.
_NEW_SCHEMA = {"apply": "table_schema", "import": "model_schema", "train": "model_schema"}


def on_the_command_line(term: Term, command: str = "") -> str:
    if term.name == "new_schema":
        term = term._replace(name=_NEW_SCHEMA.get(command, "schema"))
    if term.kind == "load":
        return as_load_command(term) + _connection_flags()
    if term.kind in ("option", "setting"):
        return as_flag(term)
    if term.kind == "call" and term.name in _COMMANDS:
        return f"oml-pg {term.name}"
    return "table" if term.name == "frame" else in_python(term)


def _connection_flags() -> str:
    """Those of this command, so that a suggested one reaches the same database. No password."""
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--dsn")
    parser.add_argument("--local", action="store_true")
    given, _ = parser.parse_known_args()
    if not given.dsn:
        return " --local" if given.local else ""
    settings = {k: v for k, v in conninfo_to_dict(given.dsn).items() if "password" not in k}
    return " " + as_flag(setting("dsn", make_conninfo("", **settings)))
