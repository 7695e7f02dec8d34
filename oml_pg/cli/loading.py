"""The command that brings a file into a table."""

import sys
import warnings
from typing import Annotated

import typer

import oml_pg as oml
from oml_pg.cli.parameters import option
from oml_pg.cli.results import Result
from oml_pg.errors import OptionError
from oml_pg.files.options import FileKeywords


def load(
    context: typer.Context,
    file: Annotated[str, typer.Argument(help="A CSV (also gzipped), Excel or Parquet file.")],
    table: Annotated[str, option("The table to create.")],
    schema: Annotated[str | None, option("The table's schema. Default: the search path.")] = None,
    replace: Annotated[bool, option("Replace an existing table's rows.", "--replace")] = False,
    append: Annotated[bool, option("Add to an existing table.", "--append")] = False,
    types: Annotated[list[str] | None, option("COLUMN=TYPE. May repeat.", "--type")] = None,
    encoding: Annotated[str | None, option("Such as cp1252 or utf-16. Default: UTF-8.")] = None,
    delimiter: Annotated[str | None, option("One character, or the word tab.")] = None,
    quote: Annotated[str | None, option('The mark around a field. Default: ".')] = None,
    sheet: Annotated[str | None, option("The name of a workbook's sheet.")] = None,
    skip: Annotated[int | None, option("How many lines stand above the header.")] = None,
    footer: Annotated[int | None, option("How many lines to leave out at the end.")] = None,
    header: Annotated[bool | None, option("Whether the first row holds names.")] = None,
    fix_names: Annotated[
        bool, option("Number empty and repeated names, and shorten long ones.", "--fix-names")
    ] = False,
    decimal: Annotated[str | None, option("The decimal mark: a point or a comma.")] = None,
    thousands: Annotated[str | None, option("The mark between groups of digits.")] = None,
    date_format: Annotated[list[str] | None, option("Such as %d/%m/%Y. May repeat.")] = None,
    null: Annotated[list[str] | None, option("A text that means no value. May repeat.")] = None,
) -> Result:
    """Copy a CSV, Excel or Parquet file into a table."""
    from oml_pg.frame.proxy import plan_of

    pairs = [pair.rpartition("=") for pair in types or ()]
    if not all(column for column, _, _ in pairs):
        raise OptionError("Write --type as COLUMN=TYPE, such as --type zip=text.")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        frame = oml.create(
            file,
            table,
            schema=schema,
            replace=replace,
            append=append,
            dbtypes={column: dbtype for column, _, dbtype in pairs},
            **{name: context.params[name] for name in FileKeywords.__annotations__},
        )
    for note in notes:
        print(note.message, file=sys.stderr)
    n_rows, columns = len(frame), {column.name: column.type.name for column in plan_of(frame)[1]}
    print(f"{table} has {n_rows:,} rows and these columns:")
    for name, its_type in columns.items():
        print(f"  {name}: {its_type}")
    return Result({"table": table, "n_rows": n_rows, "columns": columns})
