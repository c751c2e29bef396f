"""Everyday jobs done with Polars and LightGBM: `everyday_peer.py JOB MODEL DATA OUT`."""

import sys

if __name__ == "__main__":  # LightGBM would spend a second on importing these.
    sys.modules.update(pandas=None, sklearn=None, dask=None, matplotlib=None)

import lightgbm
import numpy as np
import polars as pl

NUMBERS = [f"x{at}" for at in range(17)]
CATEGORIES = {f"c{size}": [f"kind {n}" for n in range(size)] for size in (3, 10, 40)}
SETTINGS = {"objective": "binary", "use_quantized_grad": True, "force_row_wise": True, "verbose": -1}


def read_workbook(path):
    from python_calamine import CalamineWorkbook

    names, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python(empty_as_none=True)
    return pl.DataFrame(rows, names, orient="row")


READERS = {"csv": pl.read_csv, "gz": pl.read_csv, "parquet": pl.read_parquet, "jsonl": pl.read_ndjson}
READERS["xlsx"] = read_workbook


def read(path):
    frame = READERS[str(path).rpartition(".")[2]](path)
    codes = (pl.col(name).cast(pl.Enum(names)).to_physical() for name, names in CATEGORIES.items())
    return frame.select(*NUMBERS, *codes).to_numpy(order="c"), frame["y"].to_numpy()


def train(path):
    table = lightgbm.Dataset(*read(path), categorical_feature=[len(NUMBERS) + at for at in range(len(CATEGORIES))])
    return lightgbm.train(SETTINGS, table, 100)


def predict(model, path, **options):
    return model.predict(str(path) if str(path).endswith("svm") else read(path)[0], **options)


def evaluate(model, path):
    """Log loss and AUC. Ours has more metrics."""
    X, y = read(path)
    scores, n_positive = model.predict(X), y.sum()
    ranks = pl.Series(scores).rank().to_numpy()
    auc = (ranks[y == 1].sum() - n_positive * (n_positive + 1) / 2) / n_positive / (len(y) - n_positive)
    return -np.log(np.where(y, scores, 1 - scores)).mean(), auc


if __name__ == "__main__":
    job, model_file, data, out = sys.argv[1:]
    if job == "train":
        train(data).save_model(out)
    elif job == "evaluate":
        print(evaluate(lightgbm.Booster(model_file=model_file), data))
    else:
        scores = predict(lightgbm.Booster(model_file=model_file), data, pred_contrib=job == "explain")
        pl.DataFrame(scores).write_csv(out)
