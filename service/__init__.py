"""The HTTP service: routes, the model store and training jobs."""
