"""The pipeline runner, an ordinary client of the broker. `docs/threads.md` is its manual.

`loading` turns a file into the `model`, which `checks` and `flow` examine. `schedule` decides what
runs next, with no I/O. `runner` drives it, and `journal` keeps the run in channels.
"""
