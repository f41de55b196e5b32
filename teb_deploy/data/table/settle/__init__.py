"""Third step: which columns to read, and how they are spelled."""
