"""Objectives, the training loop, evaluation and the report."""
