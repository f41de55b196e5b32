"""The alarms of a batch of streams, one row at a time. `evidence.thresholds` calibrates them.

`no_data`: a column has been blank, or has repeated one value, for too many rows.
`link_lost`: the sources, or one of them, mislead the forecast; see `links`.
`unusual`: a CUSUM of a target's surprise is high, or its running mean has left its usual range.
`surge`: `kl` is far above its usual range, or a source's running mean has left its own.

A value that the model rejects as wild or impossible raises one of those two on its own row.
`rules` is the place to start. Every array here is (streams, ...), with at least two axes.
"""
