"""New rows for a trained model, read through its schema and cleaned as its own were."""

from collections.abc import Mapping
from dataclasses import replace

from teb_deploy.console import holding_notes
from teb_deploy.data.arrays import is_array_file, read_as_arrays
from teb_deploy.data.cleaning.interpolation import without_interpolation
from teb_deploy.data.cleaning.outliers import without_wild_values
from teb_deploy.data.cleaning.repeats import without_repeats
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.reading import finished_rows, readings_of
from teb_deploy.errors import TebError
from teb_deploy.schema import Schema
from teb_deploy.workflow.inputs.arguments import Data


def read_for(schema: Schema, data: Data, options: TableOptions) -> Recording:
    """Its steps, with blanks for the values that would spoil a figure."""
    return read_both_ways(schema, data, options)[1]


def read_both_ways(
    schema: Schema, data: Data, options: TableOptions
) -> tuple[Recording, Recording]:
    """The steps that a monitor would take, and then the same with wild values left blank."""
    has_roles = isinstance(data, Mapping) and data.keys() >= schema.signals.keys()
    if is_array_file(data) or (has_roles and (options.clips or not schema.is_table)):
        as_they_came = steps = read_as_arrays(data, schema, options.clips)
    elif schema.is_table:
        readings, is_dated = readings_of(data, schema, options)
        as_they_came = steps = _steps_of(readings, is_dated, schema, options)
        if readings.layout.grid:
            with holding_notes():  # They have just been given.
                as_they_came = without_repeats(finished_rows(readings, is_dated))
    else:
        raise TebError(
            "This model's inputs are not columns of a table.",
            "Pass .npz files or a dict, with the arrays 'source' and 'target'.",
        )
    steps = without_wild_values(steps) if schema.is_table else steps
    return as_they_came, as_known_live(steps, schema, options)


def read_steps(data: Data, schema: Schema, options: TableOptions) -> Recording:
    """A table's rows, less the repeats. Any grid is made of what was known live."""
    return _steps_of(*readings_of(data, schema, options), schema, options)


def _steps_of(
    readings: Recording, is_dated: bool, schema: Schema, options: TableOptions
) -> Recording:
    known = as_known_live(readings, schema, options) if readings.layout.grid else readings
    return without_repeats(finished_rows(known, is_dated))


def as_known_live(rows: Recording, schema: Schema, options: TableOptions) -> Recording:
    """Less the interpolated values, which no monitor had at their time."""
    # A model of format 1 or 2 was trained on such values as they stood, and cannot take blanks.
    if schema.recent is None:
        return rows
    # Whether a column is held on the grid is the model's to say.
    return replace(without_interpolation(rows, options.missing_words), layout=rows.layout)
