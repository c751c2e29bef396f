#!/bin/sh
# Train on a spreadsheet's export of daily sales, then score next month's file. It writes to the current folder.
set -eu

# Stand-ins for your own files, as a German spreadsheet saves them.
python - <<'PYTHON'
import random
from datetime import date, timedelta

random.seed(0)
with open("sales.csv", "w") as past, open("next-month.csv", "w") as future:
    print("Sales by shop\n\nday;shop;price;on offer;units", file=past)
    print("day;shop;price;on offer", file=future)
    for day in (date(2025, 1, 1) + timedelta(n) for n in range(730 + 31)):
        for shop, usual in {"007": 40, "012": 65, "130": 25}.items():
            price, on_offer = random.uniform(2, 4), random.random() < 0.2
            units = usual * (1 + 0.5 * on_offer + 0.4 * (day.weekday() == 5)) - 5 * price + random.gauss(0, 2)
            cells = [f"{day:%d.%m.%Y}", shop, f"{price:.2f}".replace(".", ","), "yes" if on_offer else "no"]
            if day.year < 2027:
                print(*cells, round(units), sep=";", file=past)
            else:
                print(*cells, sep=";", file=future)
PYTHON

# --time holds out the latest days, so that the reported error is that of a forecast.
treekiln train sales.csv --target units --time day --out sales.tkm
treekiln predict sales.tkm next-month.csv --keep day,shop --out forecast.csv
head -n 4 forecast.csv
