"""The kinds of sum that a sketch keeps, a module for each. `sums.py` lists them."""
