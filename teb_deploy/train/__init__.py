"""Training: `table` for tables, `tasks` for frames and the paper's, and `series` for one prior.

The *prior* is frozen, and reads only the target's past. It *advises* the *control*, which starts at
its forecast and adapts it to these rows, still without the source. Either is a *blind* model, and a
*belief* is what one makes of a window. The control's forecast is the *baseline*. The *head* reads
the source as well, and corrects that baseline.
"""
