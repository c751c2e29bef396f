"""Table -> bins -> forest."""
