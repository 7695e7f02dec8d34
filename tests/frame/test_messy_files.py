"""What has one reading loads and is told; the rest is refused once, with a call that loads it."""

import shlex
import signal
import sys
import warnings
from datetime import date, datetime, time
from decimal import Decimal
from unittest.mock import patch

import openpyxl
import pytest

import oml_pg as oml
from oml_pg.cli.commands import main


@pytest.fixture
def save(module_db, tmp_path):
    module_db("DROP TABLE IF EXISTS t")

    def save(content):
        """Text or bytes for a CSV file, or the rows of each sheet by its name."""
        if not isinstance(content, dict):
            path = tmp_path / "it's a.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            return path
        book = openpyxl.Workbook()
        for name, rows in content.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save


@pytest.fixture
def load(module_db, save):
    def load(content, **options):
        with warnings.catch_warnings(record=True, action="always") as notes:
            oml.create(save(content), "t", **options)
        return module_db("TABLE t"), " ".join(str(note.message) for note in notes)

    return load


@pytest.fixture
def run(capsys):
    def run(arguments):
        with (
            patch.object(sys, "argv", arguments),
            patch.object(oml, "connect"),
            patch.object(signal, "signal"),
            pytest.raises(SystemExit) as end,
        ):
            main()
        return end.value.code, capsys.readouterr().err

    return run


def column(cells, delimiter=";"):
    return f"id{delimiter}x\n" + "".join(f'{n}{delimiter}"{c}"\n' for n, c in enumerate(cells))


ONE_READING = [
    (["1,596.03", "12.5", "1,234"], [1596.03, 12.5, 1234.0], "'1,234' is read as one of thousands"),
    (["1.596,03", "-12,5"], [1596.03, -12.5], ""),
    (["1 596,03", "1\xa0000"], [1596.03, 1000.0], ""),
    (["1'596.03"], [1596.03], ""),
    (["1,234,567", "7", "NA"], [1234567, 7, None], ""),
    (["1596,03", "2,5"], [1596.03, 2.5], ""),
    (["12,345,678,901,234,567.89"], [Decimal("12345678901234567.89")], ""),
    (["$1596.03", "-$2", "3"], [1596.03, -2.0, 3.0], "lose their '$'"),
    (["1.596,03 €"], [1596.03], "lose their '€'"),
    (["12%", "7.5 %"], [12.0, 7.5], "lose their '%'"),
    (["1.5", "(2.5)", "\u22123"], [1.5, -2.5, -3.0], "'(2.5)' are negative"),
    (["\uff11\uff12\uff0e\uff15", "3"], [12.5, 3.0], ""),
    (["1", "#DIV/0!", "#VALUE!", "#DIV/0!"], [1, None, None, None], "are NULL, 3 in all"),
    (["a", "#N/A", "#tag!"], ["a", None, "#tag!"], "(#N/A) are NULL"),
    (["2024-02-01", "#REF!"], [date(2024, 2, 1), None], "(#REF!) are NULL"),
    (["18.00.00", "09.10.11"], [time(18), time(9, 10, 11)], "times of day"),
    (["13/03/2004 18.00.00"], [datetime(2004, 3, 13, 18)], ""),
    (["612 345 678", "698 765 432"], ["612 345 678", "698 765 432"], ""),
    (["5 kg", "7 kg"], ["5 kg", "7 kg"], ""),
]


@pytest.mark.parametrize("kind", [";", ",", "sheet"])
@pytest.mark.parametrize(("cells", "values", "note"), ONE_READING, ids=lambda v: ascii(v)[:30])
def test_one_reading_needs_no_option(load, kind, cells, values, note):
    sheet = {"a": [["id", "x"], *enumerate(cells)]}
    rows, notes = load(sheet if kind == "sheet" else column(cells, kind))
    assert repr([row[1] for row in rows]) == repr(values)
    assert note in notes and bool(notes) == bool(note)


def test_a_column_given_the_type_text_keeps_its_errors(load):
    assert load(column(["#N/A"]), dbtypes={"x": "text"}) == ([(0, "#N/A")], "")


def test_true_numbers_keep_their_value_beside_text_with_decimal_commas(load):
    rows, _ = load({"a": [["x"], [1.234], ["1.596,03"], [2.5]]})
    assert rows == [(1.234,), (1596.03,), (2.5,)]


@pytest.mark.parametrize("name", ["Read me", "Hinweise"])
def test_a_sheet_of_notes_is_passed_over(load, name):
    rows = [(n, n, n) for n in range(20)]
    loaded, notes = load({name: [["Prices"], ["From the shop"]], "Data": [list("abc"), *rows]})
    assert loaded == rows
    assert f"'Data' is loaded, and not {name!r}" in notes


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_a_repeated_header_is_named_and_left_out(load, mark):
    rows, notes = load(f'id,name\n1,"a\nb"\n\n{mark}id,name\n2,name\n')
    assert rows == [(1, "a\nb"), (2, "name")]
    assert "header is repeated on line 5" in notes


def test_a_title_and_a_note_around_the_table(load):
    assert load("Sales\na,b\n1,2\n3,4\nEnd\n", footer=1)[0] == [(1, 2), (3, 4)]


WORKBOOK = {
    "Read me": [["Sales of the shop"]],
    "2024": [
        ["Sales", None, None, "Printed in May"],
        ["day", "unit\nprice", "n", "n", "note", "weight"],
        ["01/02/2024", "$1,596.03", 1, "?", "a\nb", 1.5],
        ["03/04/2024", "#DIV/0!", "unknown", 5, "c", "<0.5"],
        ["05/06/2024", "$2.00", 3, 6, "d", 2.5],
        ["Total", 1598.03],
        [],
        ["Source: the till"],
    ],
    "2023": [["day", "price"], ["01/02/2023", 1], ["01/03/2023", 2]],
}
REFUSED = {
    "a workbook": (
        WORKBOOK,
        [
            "8 problems",
            "several sheets",
            "From line 6 on",
            "Line 2 has more fields",
            "named 'n'",
            "'unknown' (line 4)",
            "'?' (line 3)",
            "'<0.5' (line 4)",
            "day first or month first",
        ],
        [
            (date(2024, 2, 1), 1596.03, 1, None, "a\nb", "1.5"),
            (date(2024, 4, 3), None, None, 5, "c", "<0.5"),
            (date(2024, 6, 5), 2.0, 3, 6, "d", "2.5"),
        ],
    ),
    "a text file": (
        "é;n;day\n1,234;1;13.02.24\n5;2;14.02.24\n6;-;15.03.24\nSource: us\n".encode("cp1252"),
        ["not UTF-8", "line 5 has 1", "'1,234' (line 2)", "'-' (line 4)", "'day' has dates"],
        [(1234, 1, date(2024, 2, 13)), (5, 2, date(2024, 2, 14)), (6, None, date(2024, 3, 15))],
    ),
    "a total": ("n;sum\n1;1,5\n2;2,5\nSumme;4,0\n\n", ["--footer 1"], [(1, 1.5), (2, 2.5)]),
    "a total and a note": (
        "day;sum\n2024-02-01;1\n2024-02-02;2\n合計;3\n\nSource: us\n",
        ["--footer 2"],
        [(date(2024, 2, 1), 1), (date(2024, 2, 2), 2)],
    ),
    "a gap": (
        "n;m\n0;0\n1;1\nk.A.;2\n3;3\nk.A.;4\n",
        ["--null"],
        [(0, 0), (1, 1), (None, 2), (3, 3), (None, 4)],
    ),
    "currencies": (column(["$1", "2 €"]), ["mixes units", "(line 3)"], [(0, "$1"), (1, "2 €")]),
    "a share": (column(["12%", "0.5"]), ["mixes units"], [(0, "12%"), (1, "0.5")]),
    "both marks": (column(["1.5", "2,5"]), ["both decimal marks"], [(0, "1.5"), (1, "2,5")]),
    "a slip": (column(["1.234", "2,5"]), ["'1.234' (line 2)"], [(0, 1234), (1, 2.5)]),
    "two groups": ("a;b\n1,234;1.234\n", ["2 problems"], [(1234, 1.234)]),
    "a text cell": ({"a": [["x"], [2.5], ["1,234"]]}, ["'1,234' (line 3)"], [(2.5,), (1234,)]),
    "no such day": (
        column(["2024-02-01", "2024-02-02", "0000-00-00"]),
        ["'0000-00-00' (line 4)"],
        [(0, date(2024, 2, 1)), (1, date(2024, 2, 2)), (2, None)],
    ),
    "a title or a name": ("Sales,\nname,n\nx,1\n", ["Line 2"], [("x", 1)]),
    "no header": ("1,2\n3,4\n", ["looks like data"], [(1, 2), (3, 4)]),
    "UTF-16": ("a\tb\né\t1\n".encode("utf-16"), ["utf-16"], [("é", 1)]),
}


@pytest.mark.filterwarnings("ignore:While loading")
@pytest.mark.parametrize("case", REFUSED)
def test_one_refusal_names_every_problem_and_its_call_loads(module_db, save, run, case):
    content, named, rows = REFUSED[case]
    with pytest.raises(oml.Error) as refusal:
        oml.create(save(content), "t")
    for words in named:
        assert words in str(refusal.value)
    call, _, command = str(refusal.value).splitlines()[-3:]
    eval(call)
    assert module_db("TABLE t") == rows
    module_db("DROP TABLE t")
    assert run(shlex.split(command))[0] == 0
    assert module_db("TABLE t") == rows


def test_the_suggested_command_keeps_the_options_and_the_database(module_db, save, run):
    module_db("CREATE TABLE t (id int, x float8)")
    path = save("id;x\n1;?\n2;none\n3;$1.5\n4;$2\n")
    given = ["--append", "--null", "?", "--dsn", "dbname=shop password=secret"]
    code, said = run(["oml-pg", "load", str(path), "--table", "t", *given])
    assert code == 1 and "secret" not in said and "--type" not in said
    assert said.endswith("--table t --append --null '?' --null none --dsn dbname=shop\n")
    code, said = run(shlex.split(said.splitlines()[-1]))
    assert code == 0 and "lose their '$'" in said
    assert module_db("TABLE t") == [(1, None), (2, None), (3, 1.5), (4, 2)]


def test_what_no_option_settles_is_listed_with_the_rest(load):
    with pytest.raises(oml.Error) as refusal:
        load("a,b\n1,2\n3\n4,?\n5,6,7\n8,9\n")
    for words in ("line 3 has 1, line 5 has 3", "'?' (line 4)", "With the other lines corrected"):
        assert words in str(refusal.value)


@pytest.mark.parametrize("cells", [["$1", "2 €"], list("abcdefgh")])
def test_no_call_is_offered_that_would_not_load(module_db, load, cells):
    module_db("CREATE TABLE t (id int, x float8)")
    with pytest.raises(oml.Error, match=r"\(line \d\)\. Correct it\.$"):
        load(column(cells), append=True)
