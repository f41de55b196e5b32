"""How numbers, classes, dates and labels are written: the vocabulary that the steps share."""
