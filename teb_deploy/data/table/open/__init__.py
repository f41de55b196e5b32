"""First step: from what the user passed to each file, and to the format that it is in."""
