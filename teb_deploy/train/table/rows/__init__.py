"""The rows that a table's model learns from: their folds, and their tensors."""
