"""Scoring batches on a GPU."""
