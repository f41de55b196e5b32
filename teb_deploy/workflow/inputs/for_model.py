"""New rows for a trained model, read through its schema and cleaned as its own were."""

from collections.abc import Mapping
from dataclasses import replace

from teb_deploy.data.arrays import is_array_file, read_as_arrays
from teb_deploy.data.cleaning.interpolation import without_interpolation
from teb_deploy.data.cleaning.outliers import without_wild_values
from teb_deploy.data.cleaning.repeats import without_repeats
from teb_deploy.data.recording import Recording
from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.reading import read_as
from teb_deploy.errors import TebError
from teb_deploy.schema import Schema
from teb_deploy.workflow.inputs.arguments import Data


def read_for(schema: Schema, data: Data, options: TableOptions) -> Recording:
    return cleaned(read_uncleaned(schema, data, options), schema, options)


def read_uncleaned(schema: Schema, data: Data, options: TableOptions) -> Recording:
    """The steps that a monitor would take."""
    has_roles = isinstance(data, Mapping) and data.keys() >= schema.signals.keys()
    if is_array_file(data) or (has_roles and (options.clips or not schema.is_table)):
        return read_as_arrays(data, schema, options.clips)
    if schema.is_table:
        return read_steps(data, schema, options)
    raise TebError(
        "This model's inputs are not columns of a table.",
        "Pass .npz files or a dict, with the arrays 'source' and 'target'.",
    )


def cleaned(rows: Recording, schema: Schema, options: TableOptions) -> Recording:
    """The same steps, with blanks for the values that would spoil a figure."""
    return as_known_live(without_wild_values(rows) if schema.is_table else rows, schema, options)


def read_steps(data: Data, schema: Schema, options: TableOptions) -> Recording:
    """A table's rows, less the repeats. Any grid is made of what was known live."""

    def before_grid(rows: Recording) -> Recording:
        return as_known_live(rows, schema, options) if rows.layout.grid else rows

    return without_repeats(read_as(data, schema, options, before_grid))


def as_known_live(rows: Recording, schema: Schema, options: TableOptions) -> Recording:
    """Less the interpolated values, which no monitor had at their time."""
    # A model of format 1 or 2 was trained on such values as they stood, and cannot take blanks.
    if schema.recent is None:
        return rows
    # Whether a column is held on the grid is the model's to say.
    return replace(without_interpolation(rows, options.missing_words), layout=rows.layout)
