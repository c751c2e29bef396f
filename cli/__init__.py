"""The treekiln command."""
