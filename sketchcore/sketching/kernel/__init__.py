"""The compiled loops over rows. Importing any of them loads Numba, so that is done late."""
