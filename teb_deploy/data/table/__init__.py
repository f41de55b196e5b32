"""Tables as users save them, read into recordings.

Files, frames and pipes go through the same steps, each of which knows only the earlier ones:
open → split → settle → decode → order. `reading` and `streaming` are the two ways in.
"""

from teb_deploy.data.table.options import TableOptions

__all__ = ["TableOptions"]
