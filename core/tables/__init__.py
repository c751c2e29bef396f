"""Users' tables, from files or memory, as typed Arrow columns."""
