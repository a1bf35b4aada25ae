"""File formats. `files` tells which one a file is in, and the other modules each read one."""
