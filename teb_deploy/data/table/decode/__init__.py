"""Fourth step: from cells to numbers, classes and times."""
