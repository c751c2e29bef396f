"""`treekiln loadtest`."""
