"""Tables as users save them, read into recordings.

Files, frames and pipes go through the same steps, each of which knows only the earlier ones:
open → split → settle → decode → order. `reading` and `streaming` are the two ways in.
"""

from teb_deploy.data.table.open.sources import names_files
from teb_deploy.data.table.options import TableKeywords, TableOptions
from teb_deploy.data.table.reading import column_names, from_arrays, read_as, read_recording
from teb_deploy.data.table.streaming import stream_as

__all__ = [
    "TableKeywords",
    "TableOptions",
    "column_names",
    "from_arrays",
    "names_files",
    "read_as",
    "read_recording",
    "stream_as",
]
