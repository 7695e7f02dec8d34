"""Refuses a run that could not keep its monotone constraints."""

from oml_pg.errors import Message, OptionError
from oml_pg.features.relational.definitions import RelatedFeatures
from oml_pg.features.selection import Selection
from oml_pg.features.target import Target
from oml_pg.sampling.related import row_columns
from oml_pg.training.source import Source


def require_one_output(source: Source, target: Target) -> None:
    if source.options.monotone and target.n_outputs > 1:
        raise OptionError(
            Message(
                "{monotone} needs a number or two classes to predict, and {!r} has {} classes.",
                target.column,
                len(target.classes),
            ),
            Message("If they are amounts, pass {task='regression'}. Else make two in a view."),
        )


def require_constrainable(source: Source, selection: Selection, related: RelatedFeatures) -> None:
    joining = [column.name for column in row_columns(related, source.rows, source.columns)]
    for name in source.options.monotone or ():
        if name in joining:
            fault = "related features depend on, and those may go either way"
        elif name not in selection.features_by_column:
            reason = selection.left_out.get(name, "it is read only through related features")
            fault = f"is left out of the model ({reason})"
        else:
            continue
        remedy = Message("Take it out of {monotone}")
        if name not in joining and name not in selection.unvarying:
            remedy = Message("{}, or let the model use it with {keep} or {features}", remedy)
        raise OptionError(
            Message("{monotone} names {!r}, which {}.", name, fault), Message("{}.", remedy)
        )
