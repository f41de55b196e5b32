"""Tables with a row for each tag and time, and files that each hold some columns, made one table.

`exports` finds what each file offers, `readings` puts that in time order, `wide_rows` gives each
time a row, and `widening` and `pipes` are the ways in.
"""
