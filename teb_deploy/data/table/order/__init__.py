"""Last step: each row in its series, oldest first."""
