"""Results laid out for the eye: pictures, plots, tables and notebook displays."""
