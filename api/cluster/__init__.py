"""Training and prediction on a Dask cluster. Dask itself is imported only once one is used."""


def is_dask(data: object) -> bool:
    return hasattr(data, "__dask_graph__")
