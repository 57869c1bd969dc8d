"""Guesses which columns of a table hold the labels."""

from contextlib import suppress

from pydantic import ValidationError

from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data import remedies
from onnxfit.data.dataset import Needs
from onnxfit.data.images.known_classes import output_sizes
from onnxfit.data.images.side_files import filename_of
from onnxfit.data.images.table_labels import FLAGS, RecordedLabels, text_in
from onnxfit.data.images.table_survey import Table, column_called
from onnxfit.data.tables.cells import are_numbers
from onnxfit.data.tables.names import COLUMN_TARGETS, may_name_an_index, names_an_index

ROBOFLOW_TABLE = "_classes.csv"
USUAL_NAMES = (*COLUMN_TARGETS, "tags", "classes", "class_name", "label_name")
_MOST_OFFERS = 8


def recorded_labels(needs: Needs) -> RecordedLabels | None:
    """Return how the training data's table was read, or else that of the job which made the model."""
    entry = needs.inputs[0].earlier if needs.inputs and not needs.new_head else {}
    if needs.like:
        entry = needs.like.choices.get("recorded", {})
    with suppress(ValidationError):  # An upload's metadata may hold anything.
        return RecordedLabels.model_validate(entry.get("labels"))
    return None


def named_columns(table: Table, needs: Needs) -> list[str] | None:
    """Return the columns that the config or an earlier reading names, if the table has them all."""
    recorded = recorded_labels(needs)
    wanted = needs.config.targets or (recorded.columns if recorded else [])
    found = [column_called(name, table.records.columns) for name in wanted]
    return list(filter(None, found)) if found and all(found) else None


def choose_columns(table: Table, needs: Needs) -> tuple[list[str], list[Notice]]:
    member = table.rule.member
    if named := named_columns(table, needs):
        return named, []
    if targets := needs.config.targets:
        absent = [name for name in targets if not column_called(name, table.records.columns)]
        detail = f"{member!r} has no column {listing(absent)}. It has {listing(table.records.columns)}."
        raise Refusal("missing_target", detail, remedies=target_offers(table), setting="data.target")
    others = _without_ids(table)
    columns = table.other_columns if filename_of(member) == ROBOFLOW_TABLE else _likeliest(table, others, needs)
    if not columns:
        detail = f"In {member!r}, the labels could be in {listing(others)}. Set `data.target` to one or several."
        raise Refusal("ambiguous_target", detail, remedies=target_offers(table), setting="data.target")
    if not (rest := [name for name in table.other_columns if name not in columns]):
        return columns, []
    detail = f"The labels are taken from {listing(columns)} in {member!r}, and not from {listing(rest)}."
    return columns, [Notice("target_guessed", f"{detail} For others, set `data.target`.")]


def target_offers(table: Table) -> list[Remedy]:
    """Offer the columns of 0 and 1 together, and each other one by itself."""
    others = _without_ids(table)
    flags = _flag_columns(table, others)
    if len(flags) < 2:
        return remedies.targets(others[:_MOST_OFFERS])
    together = Remedy.setting(f"Predict the {len(flags)} columns of 0 and 1", "data.target", flags)
    return [together, *remedies.targets([name for name in others if name not in flags][:_MOST_OFFERS])]


def _likeliest(table: Table, others: list[str], needs: Needs) -> list[str] | None:
    by_class = [column_called(name, table.other_columns) for name in needs.class_names or ()]
    if by_class and all(by_class):
        return list(filter(None, by_class))
    if len(others) == 1:
        return others
    flags = _flag_columns(table, others)
    for name in (*(port.name for port in needs.outputs), *USUAL_NAMES):
        column = column_called(name, others)
        is_a_coordinate = name == "y" and column_called("x", others)
        if column and not is_a_coordinate and flags != others:
            return [column]
    are_amounts = all(are_numbers(_cells(table, name)).all() for name in others)
    return others if flags == others or (are_amounts and len(others) in output_sizes(needs)) else None


def _without_ids(table: Table) -> list[str]:
    """A lone `class_id` is the label, but not a `patient_id` beside other columns."""
    columns = table.other_columns
    return [name for name in columns if not (names_an_index(name) or may_name_an_index(name))] or columns


def _flag_columns(table: Table, columns: list[str]) -> list[str]:
    """A slip in such a column is refused later, with its line."""
    counts = {name: sum(cell.lower() in (*FLAGS, "-1") for cell in _cells(table, name)) for name in columns}
    return [name for name in columns if counts[name] >= 0.9 * len(table.sample)]


def _cells(table: Table, column: str) -> list[str]:
    return [text_in(record.values[column]) for record in table.sample]
