"""Tables as users save them, windows and splits, and the built-in tasks."""
