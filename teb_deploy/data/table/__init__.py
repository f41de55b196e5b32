"""Tables as users save them, read into recordings."""

from teb_deploy.data.table.options import TableOptions
from teb_deploy.data.table.reading import column_names, from_arrays, read_as, read_recording
from teb_deploy.data.table.streaming import stream_as

__all__ = ["TableOptions", "column_names", "from_arrays", "read_as", "read_recording", "stream_as"]
