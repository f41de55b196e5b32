"""Training on frames and the paper's tasks. A task is data plus a `recipe`.

    recipe ─► trainer ─► feed ─► loop, with its objectives ─► scoring ─► calibration

`frame_task` and `frames` make a task and a recipe of a user's own frames.
"""
