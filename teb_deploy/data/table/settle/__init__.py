"""Third step: one frozen plan of which columns to read, and how they are spelled."""
