"""The streams that are served, stepped in batches, with their records and alarms."""
