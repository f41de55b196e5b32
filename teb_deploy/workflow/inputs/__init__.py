"""From what a caller passed to checked arguments, and then to a recording or a task."""
