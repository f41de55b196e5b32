"""What the training commands do, as functions. Data goes down through these rooms once:

    inputs ─► stored ─► learning ─► commands

`inputs` turns what the caller passed into a recording, `stored` opens priors and earlier models,
and `learning` hands both to `teb_deploy.train`, which makes the choices. `commands` has one module
for each command, and writes the results.
"""
