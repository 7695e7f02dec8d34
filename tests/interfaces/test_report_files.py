"""A report takes the place of an earlier one, and of no other file."""

import pytest

from oml_pg.errors import OptionError


def test_only_a_report_or_an_empty_file_is_overwritten(add, tmp_path):
    model, file = add("narrow"), tmp_path / "customers.csv"
    file.write_text("id,age\n1,40\n")
    with pytest.raises(OptionError, match="is no report"):
        model.report(file)
    assert file.read_text() == "id,age\n1,40\n"

    file.write_text("")
    model.report(file)
    later = add("wide")
    assert later.report(file).read_text() == later.report()
