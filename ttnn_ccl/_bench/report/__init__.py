"""The results of a run, and their forms: a table, JSON and a plot."""
