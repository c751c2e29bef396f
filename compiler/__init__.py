"""Forest -> packed tables and the kernels that score rows with them."""
