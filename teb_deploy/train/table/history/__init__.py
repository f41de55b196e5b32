"""How far back a table's model reads."""
