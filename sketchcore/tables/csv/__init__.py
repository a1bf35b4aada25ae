"""CSV and its kin. `dialect` guesses how a file is written, and `layout` parses it.

`strays` finds the rows that are not data, with the arithmetic of totals in `summaries`.
"""
