"""CSV and its kin. `dialect` guesses how a file is written, and `layout` parses it.

`endings` finds totals and second tables.
"""
