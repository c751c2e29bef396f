"""One table, saved in the many ways that people save tables."""

import gzip
import io
import json

import numpy as np
import pandas as pd


def sales(n_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 700, n_rows), "D"),
            "price": np.where(rng.random(n_rows) < 0.1, np.nan, rng.uniform(1, 3000, n_rows).round(2)),
            "shop": rng.choice(["007", "07", "7", "012"], n_rows),
            "town": rng.choice(["Zürich", "New York", "Oslo, Norway", None], n_rows),
            "offer": rng.random(n_rows) < 0.4,
        }
    )
    signal = frame.price.fillna(0) / 1000 + 2 * frame.offer + frame.day.dt.month / 4 + (frame.shop == "07")
    return frame.assign(units=(signal + (frame.town == "Zürich") + rng.normal(size=n_rows)).round(2))


def as_csv(frame, **options):
    return frame.to_csv(index=False, **options).encode()


def as_workbook(frame, title=False, sheets=("sales",)):
    file = io.BytesIO()
    with pd.ExcelWriter(file, engine="openpyxl") as book:
        if title:
            pd.DataFrame({"notes": ["Exported on Monday"]}).to_excel(book, sheet_name="about", index=False)
        for name in sheets:
            frame.to_excel(book, sheet_name=name, index=False, startrow=3 * title, startcol=int(title))
            if title:
                book.sheets[name]["A1"] = "Sales of 2023"
    return file.getvalue()


def as_json_lines(frame):
    rows = frame.assign(day=frame.day.astype(str)).to_dict("records")
    return "".join(json.dumps({k: v for k, v in row.items() if v == v}) + "\n" for row in rows).encode()


def with_words(yes, no):
    return lambda frame: as_csv(frame.assign(offer=np.where(frame.offer, yes, no)))


def with_prices(spell, **options):
    return lambda frame: as_csv(frame.assign(price=frame.price.map(spell, na_action="ignore")), **options)


DATE_SPELLINGS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%Y%m%d", "%d-%b-%y", "%A, %B %d, %Y"]
DATE_SPELLINGS += ["%m/%d/%Y %I:%M:%S %p", "%Y-%m-%dT%H:%M:%SZ"]
FORMATS = {
    "gzip": lambda frame: gzip.compress(as_csv(frame)),
    "joined gzip": lambda frame: gzip.compress(as_csv(frame)[:50]) + gzip.compress(as_csv(frame)[50:]),
    "parquet": lambda frame: frame.astype({"shop": "category"}).to_parquet(),
    "xlsx": as_workbook,
    "xlsx with a title and notes": lambda frame: as_workbook(frame, title=True),
    "json lines": as_json_lines,
    "gzipped json lines": lambda frame: gzip.compress(as_json_lines(frame)),
    "european": lambda frame: as_csv(frame, sep=";", decimal=",", date_format="%d.%m.%Y", lineterminator="\r\n"),
    "json list": lambda frame: frame.to_json(orient="records", date_format="iso").encode(),
}
SPELLINGS = {
    "quoted decimal commas": lambda frame: as_csv(frame, decimal=","),
    "tabs and decimal commas": lambda frame: as_csv(frame, sep="\t", decimal=","),
    "thousands": with_prices("{:,.2f}".format),
    "european thousands": with_prices(lambda x: f"{x:,.2f}".translate({44: ".", 46: ","}), sep=";", decimal=","),
    "spaced thousands": with_prices(lambda x: f"{x:,.2f}".translate({44: "\xa0", 46: ","}), sep=";", decimal=","),
    "shouting header": lambda frame: as_csv(frame.rename(columns=lambda name: f" {name.upper()} ")),
    **{f"missing as {word}": lambda frame, word=word: as_csv(frame, na_rep=word) for word in ("NA", "#N/A", "?", " ")},
    **{f"{yes} and {no}": with_words(yes, no) for yes, no in [("yes", "No"), ("Y", "N"), ("t", "f"), ("1", "0")]},
    **{f"dates as {form}": lambda frame, form=form: as_csv(frame, date_format=form) for form in DATE_SPELLINGS},
}
