"""Specs, the kernel, the sketch and its file."""
