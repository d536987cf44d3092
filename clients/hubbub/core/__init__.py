"""Each verb, written once as steps (see `hubbub.steps`). The fronts only choose how to wait."""
