"""Fourth step: from cells to rows of numbers, by a plan. Nothing here keeps any state."""
