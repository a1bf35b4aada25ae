"""CSV and its kin. `dialect` guesses how a file is written, and `layout` parses it."""
