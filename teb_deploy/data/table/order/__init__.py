"""Last step: each row in its series, oldest first, with its breaks and absent rows."""
