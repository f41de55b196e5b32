"""The networks for tables.

rows ─► `memory` ─► `features` ─► `stages`: prior, control and head ─► `tracking`: one forecast

Each stage holds several *members*, which are small networks of one shape that were trained on
different rows. Their tensors are stacked along a first axis, so they all run as one.
"""
