"""What every other part shares: the forest, its schema and file, tables, errors and kernel support."""
