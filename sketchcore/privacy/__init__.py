"""Differentially private releases: exact integer sums, and noise from OpenDP."""
