"""The direct links among a table's columns, found by regressions that need no training.

channels     the columns as numbers
copies       columns that only repeat another
cycles       the waves that columns share, which would otherwise pass for links
background   what every regression is given beside its terms
terms        the ways in which one or two earlier values may act
regression   a robust fit, and the test of one more term beside it
screening    a quick look at every term at once
selection    the terms that forecast one outcome
conditional  one source's test, given the best that all the other columns can do
links        every target in turn, and the level over the whole graph
"""
