"""Each library's fastest way to a prediction. A loader takes a model's folder and a thread count, and gives a function.

Imports are local, because the libraries live in different environments. What is compiled is kept in the folder.
"""

import json
import pickle
import sys
from functools import partial

import numpy as np

# With inlining, lleaves had not compiled these after a quarter of an hour.
TOO_SLOW_TO_INLINE = {"flights-categories", "lightgbm-500x255"}


class Unsupported(Exception):
    pass


def model_file(path):
    return next(file for file in path.iterdir() if file.stem in ("lightgbm", "xgboost", "catboost", "sklearn"))


def load_original(path):
    file = model_file(path)
    if file.stem == "lightgbm":
        import lightgbm

        return lightgbm.Booster(model_file=file)
    if file.stem == "xgboost":
        import xgboost

        return xgboost.Booster(model_file=file)
    if file.stem == "catboost":
        import catboost

        return catboost.CatBoostClassifier().load_model(file)
    return pickle.loads(file.read_bytes())


def on_matrices(path, predict, dtype=None):
    """Turn frames into matrices of codes first, by the quickest way that each frame library has."""
    categories = json.loads((path / "categories.json").read_text())
    if categories:
        import pandas as pd
        import polars as pl

        indexes = {name: pd.Index(values) for name, values in categories.items()}
        recode = [pl.col(name).cast(pl.Enum(values), strict=False).to_physical() for name, values in categories.items()]

    def encode(frame):
        if not categories:
            return frame.to_numpy()
        if isinstance(frame, pl.DataFrame):
            return frame.with_columns(recode).to_numpy()
        matrix = np.empty(frame.shape, np.float32, order="F")
        for position, (name, column) in enumerate(frame.items()):
            codes = indexes[name].get_indexer(column) if name in indexes else None
            matrix[:, position] = column.to_numpy() if codes is None else np.where(codes < 0, np.nan, codes)
        return matrix

    def run(rows):
        rows = rows if type(rows) is np.ndarray else encode(rows)
        return predict(rows if dtype is None else np.ascontiguousarray(rows, dtype))

    return run


def treekiln(path, threads):
    import treekiln as tk

    source = load_original(path) if model_file(path).stem == "sklearn" else model_file(path)
    return partial(tk.load(source).predict, threads=threads)


def own_library(path, threads):
    model, library = load_original(path), model_file(path).stem
    if library == "lightgbm":
        return on_matrices(path, partial(model.predict, num_threads=threads))
    if library == "xgboost":
        model.set_param("nthread", threads)
        return on_matrices(path, partial(model.inplace_predict, validate_features=False))
    if library == "catboost":
        return on_matrices(path, partial(model.predict_proba, thread_count=threads))
    return on_matrices(path, model.set_params(n_jobs=threads).predict_proba)


def onedal(path, threads):
    import daal4py

    daal4py.daalinit(threads)
    source = as_treelite(path) if model_file(path).stem == "sklearn" else load_original(path)
    if json.loads((path / "categories.json").read_text()) and "cat_threshold=" in model_file(path).read_text():
        raise Unsupported("it has no category splits")
    model = daal4py.mb.convert_model(source)
    return on_matrices(path, model.predict_proba if model.is_classifier_ else model.predict)


def onnx_runtime(path, threads):
    import onnxruntime

    file = path / "model.onnx"
    if not file.exists():
        export_onnx(path, file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(file, options)
    name, outputs = session.get_inputs()[0].name, [session.get_outputs()[-1].name]
    return on_matrices(path, lambda rows: session.run(outputs, {name: rows})[0], np.float32)


def export_onnx(path, file):
    import onnx
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    sys.setrecursionlimit(100_000)  # The converter recurses once for each member of a category set.
    model, library, sample = load_original(path), model_file(path).stem, np.load(path / "rows.npy")[:1]
    inputs = [("rows", FloatTensorType([None, sample.shape[1]]))]
    if library == "lightgbm":
        graph = onnxmltools.convert_lightgbm(model, initial_types=inputs, zipmap=False)
    elif library == "xgboost":
        graph = onnxmltools.convert_xgboost(model, initial_types=inputs)
    elif library == "sklearn":
        graph = skl2onnx.to_onnx(model, sample, options={"zipmap": False})
    else:  # Leave out the slow conversion to dictionaries that CatBoost adds.
        model.save_model(file, format="onnx")
        graph = onnx.load(file)
        scores = graph.graph.node.pop().input[0]
        graph.graph.output[-1].CopyFrom(onnx.helper.make_tensor_value_info(scores, onnx.TensorProto.FLOAT, [None, 2]))
    onnx.save(graph, file)


def as_treelite(path):
    import treelite

    file = model_file(path)
    if file.stem == "catboost":
        raise Unsupported("it does not read CatBoost")
    if file.stem == "sklearn":
        return treelite.sklearn.import_model(load_original(path))
    frontend = treelite.frontend
    return frontend.load_lightgbm_model(file) if file.stem == "lightgbm" else frontend.load_xgboost_model(file)


def tl2cgen(path, threads):
    import tl2cgen

    library, branches = path / "tl2cgen.so", path / "branches.json"
    dtype = "float32" if model_file(path).stem == "xgboost" else "float64"
    if not library.exists():
        model = as_treelite(path)
        tl2cgen.annotate_branch(model, tl2cgen.DMatrix(np.load(path / "rows.npy")[:10_000], dtype=dtype), branches)
        params = {"parallel_comp": 100, "quantize": 1, "annotate_in": str(branches)}
        tl2cgen.export_lib(model, "gcc", library, params, options=["-march=native"])
    predictor = tl2cgen.Predictor(library, nthread=threads)
    return on_matrices(path, lambda rows: predictor.predict(tl2cgen.DMatrix(rows, dtype=dtype)))


def lleaves(path, threads):
    import lleaves

    if model_file(path).stem != "lightgbm":
        raise Unsupported("it reads only LightGBM")
    model = lleaves.Model(str(model_file(path)))
    model.compile(cache=str(path / "lleaves.o"), finline=path.name not in TOO_SLOW_TO_INLINE)
    return on_matrices(path, partial(model.predict, n_jobs=threads))


# Each with the environment that it runs in.
CONTENDERS = {
    "treekiln": (treekiln, ".venv"),
    "own library": (own_library, ".venv"),
    "ONNX Runtime": (onnx_runtime, ".venv"),
    "oneDAL": (onedal, "build/compilers"),
    "TL2cgen": (tl2cgen, "build/compilers"),
    "lleaves": (lleaves, "build/lleaves"),
}
