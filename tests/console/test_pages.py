"""The console in a real browser, used as a person would use it."""

import json
import re
import shlex

import lightgbm
import numpy as np
import pytest
from customers import customers
from playwright.sync_api import expect

import treekiln as tk

MARKUP = "<img src=x onerror=alert(1)>{b|'}"


def visit(page, place):
    page.evaluate("place => { location.hash = `#/${place}` }", place)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def figure(page, name):
    return page.locator(f"dt:text-is('{name}') + dd")


def choose(page, name, frame):
    content = frame.to_csv(index=False).encode()
    page.set_input_files("input[type=file]", {"name": name, "mimeType": "text/csv", "buffer": content})


def push(http, name, model):
    http.post(f"/models/{name}", content=model.to_bytes()).raise_for_status()


def test_from_an_uploaded_csv_to_a_prediction(page, http):
    visit(page, "train")
    choose(page, "my customers.csv", customers())
    expect(page.get_by_role("row", name="plan")).to_contain_text("category 3 values")
    expect(page.get_by_role("row", name="fee")).to_contain_text(f"number {customers()['fee'].isna().sum()} empty")
    page.get_by_label("Target").select_option("churned")
    page.get_by_label("Parameters").fill("early_stopping=5 max_leaves=20 min_samples_leaf=2")
    press(page, "Train")
    expect(card(page, "Job").locator("canvas")).to_be_visible()
    page.get_by_role("link", name="Open the model").click()

    model = tk.load(http.get("/models/my-customers/file").content)
    expect(figure(page, "Trees")).to_have_text(str(model.n_trees))
    expect(card(page, "Reliability").locator("canvas")).to_be_visible()
    expect(card(page, "Engine")).to_contain_text(re.compile(r"nodes.*\d (kB|bytes)"))
    press(page, "Previous")
    n_splits = int(model.forest.split_counts[-1])
    expect(card(page, "Trees")).to_contain_text(f"Tree {model.n_trees - 1} has {n_splits + 1} leaves")
    while folded := page.get_by_role("button", name="More…").element_handles():
        folded[0].click()
        folded[0].wait_for_element_state("hidden")
    expect(page.locator(".node.split")).to_have_count(n_splits)

    page.get_by_role("link", name="Try it").click()
    page.get_by_label("plan", exact=True).select_option("plus")
    page.get_by_label("months", exact=True).fill("30")
    page.keyboard.press("Enter")
    row = {"months": 30, "fee": None, "plan": "plus"}
    chance = model.predict([row])[0]
    assert float(figure(page, "P(yes)").inner_text()[:-1]) == pytest.approx(100 * chance, abs=0.051)
    steps = page.get_by_role("img", name="SHAP waterfall").get_attribute("aria-label")
    assert "fee = missing" in steps
    assert float(steps.split()[-1].replace("\N{MINUS SIGN}", "-")) == pytest.approx(np.log(chance / (1 - chance)), 1e-3)
    command = shlex.split(page.locator("pre").inner_text())
    assert http.post(command[1], content=command[-1]).json()["predictions"] == [chance]


def test_a_dropped_file_over_the_request_limit_is_previewed_by_its_first_whole_rows(page):
    visit(page, "train")
    drop = """(zone) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File(["size,note\\n", `1,"${"line\\n".repeat(199)}"\\n`.repeat(6000)], "long.csv"));
      zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.get_by_text("Drop a table here").evaluate(drop)
    expect(card(page, "Table")).to_contain_text("6 MB · 2 columns, judged by 3,999 rows")


def test_a_running_job_shows_its_curves_and_can_be_cancelled(page, http):
    visit(page, "train")
    choose(page, "endless.csv", customers(20_000))
    page.get_by_label("Parameters").fill("n_estimators=100000 early_stopping=0")
    press(page, "Train")
    expect(card(page, "Job")).to_contain_text(re.compile(r"round [\d,]+ of at most 100,000"))
    expect(card(page, "Job").locator("canvas")).to_be_visible()
    press(page, "Cancel")
    expect(card(page, "Job")).to_contain_text("cancelled")
    assert http.get("/train").json()["jobs"][0]["state"] == "cancelled"


def test_promote_and_roll_back_with_a_warning_about_other_features(page, http):
    for frame in (customers(), customers().drop(columns="plan")):
        push(http, "fees", tk.train(frame, target="months", n_estimators=3))
    visit(page, "models/fees")
    page.refusals = [409, 409]
    for action, live in (("Promote version 2", 2), ("Roll back live", 1)):
        press(page, action)
        expect(card(page, "Versions").get_by_role("alert")).to_contain_text("plan")
        assert http.get("/models/fees").json()["live"] != live
        press(page, "Do it anyway")
        expect(card(page, "Versions")).to_contain_text(f"fees@live is now version {live}")
        assert http.get("/models/fees").json()["live"] == live
    page.get_by_label("Alias").fill("canary")
    page.keyboard.press("Enter")
    expect(page.get_by_role("row", name="Version 1")).to_contain_text("canary")
    choose(page, "new.csv", customers(150, seed=1))
    expect(card(page, "Residuals")).to_contain_text("On 150 rows of new.csv")


def test_names_stay_text_and_errors_appear_where_they_happened(page, http):
    frame = customers().rename(columns={"months": MARKUP, "fee": "__proto__"})
    frame = frame.replace({"plus": MARKUP, "yes": MARKUP})
    visit(page, "train")
    choose(page, "odd.csv", frame)
    expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    page.get_by_label("Parameters").fill("num_leaves=4")
    page.refusals = [422, 422]
    press(page, "Train")
    expect(card(page, "Table").locator("form").get_by_role("alert")).to_contain_text("Ours is 'max_leaves'")

    push(http, "odd", tk.train(frame, target="churned", n_estimators=3))
    visit(page, "models/odd")
    bars = card(page, "Feature importance").get_by_role("img")
    rank = bars.get_attribute("aria-label").split(MARKUP)[0].count("%")
    box = bars.bounding_box()
    bars.hover(position={"x": 0.42 * box["width"], "y": (box["height"] - 24) * (rank + 0.5) / 3})
    expect(page.locator(".tooltip strong")).to_have_text(MARKUP)
    expect(card(page, "Trees")).to_contain_text(MARKUP)
    assert page.locator("main img").count() == 0

    visit(page, "try/odd")
    page.get_by_label("plan", exact=True).select_option(MARKUP)
    field = page.get_by_label("__proto__", exact=True)
    field.fill("cheap")
    press(page, "Predict")
    expect(field).to_have_accessible_description(re.compile("'cheap'.*not a number"))
    field.fill("20")
    press(page, "Predict")
    expect(card(page, "Why").locator("canvas")).to_be_visible()
    sent = json.loads(shlex.split(page.locator("pre").inner_text())[-1])
    assert sent["rows"] == [{MARKUP: None, "__proto__": 20, "plan": MARKUP}]
    assert page.locator("main img").count() == 0


def test_an_imported_multiclass_model_with_numbered_categories(page, http):
    X = np.random.default_rng(0).integers(0, 6, (600, 2))
    rows = lightgbm.Dataset(X, X[:, 0] % 3, categorical_feature=[0])
    booster = lightgbm.train({"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}, rows, 3)
    http.post("/models/foreign", content=booster.model_to_string()).raise_for_status()
    visit(page, "models/foreign")
    expect(card(page, "Trees")).to_contain_text("for the class 0")
    visit(page, "try/foreign")
    page.get_by_label("Column_0").fill("5")
    page.get_by_label("Column_1").fill("1")
    press(page, "Predict")
    chance = booster.predict([[5, 1]])[0, 2]
    assert float(figure(page, "P(2)").inner_text()[:-1]) == pytest.approx(100 * chance, abs=0.051)
    expect(card(page, "Why").locator("canvas")).to_be_visible()
    expect(page.get_by_label("Class to explain")).to_have_value("2")


def test_traffic_follows_each_models_requests(page, http):
    push(http, "busy", tk.train(customers(), target="churned", n_estimators=1))
    visit(page, "traffic")
    cells = page.get_by_role("row", name="busy").get_by_role("cell")
    expect(cells.nth(-2)).to_have_text("0")
    for fee in (1, 2, 3, "cheap"):
        http.post("/predict", json={"model": "busy", "rows": [[1, fee, "pro"]]})
    expect(cells).to_have_text(["busy", *[re.compile(r"[1-9]")] * 6, "4", "1"])


def test_rates_and_percentiles_on_a_hand_worked_case(page):
    def reading(clock_s, buckets, statuses):
        return {
            "clock_s": clock_s,
            "bounds_s": [0.001, 0.003],
            "models": [{"buckets": buckets, "statuses": statuses, "n_rows": 0}],
        }

    readings = [reading(10, [5, 5, 5], {"200": 14, "422": 1}), reading(12, [45, 63, 7], {"200": 108, "422": 7})]
    script = "async (both) => (await import('/console/traffic/rates.js')).ratesBetween(...both, () => true)"
    rates = page.evaluate(script, readings)
    assert (rates["requests"], rates["errors"]) == (50, 3)
    assert rates["latenciesMs"] == pytest.approx([1 + 2 * 10 / 58, 1 + 2 * 55 / 58, 3])


def drawing(page):
    page.locator(".lab[aria-busy=false] canvas").first.wait_for()
    return page.locator("canvas").evaluate_all("all => all.map((canvas) => canvas.toDataURL()).join()")


@pytest.mark.parametrize(
    ("lesson", "n_sliders"), [("boosting", 4), ("growth", 3), ("binning", 2), ("goss", 2), ("bundles", 1)]
)
def test_each_slider_redraws_at_both_ends_by_keyboard(page, lesson, n_sliders):
    visit(page, f"learn/{lesson}")
    expect(page.locator(f"a[href$='{lesson}']")).to_have_attribute("aria-current", "page")
    expect(page.get_by_role("slider")).to_have_count(n_sliders)
    for slider in page.get_by_role("slider").all():
        slider.press("Home")
        lowest = drawing(page)
        slider.press("End")
        assert drawing(page) != lowest
    expect(page.locator(".problem:visible")).to_have_count(0)


def test_the_playgrounds_buttons(page, http):
    visit(page, "learn/boosting")
    press(page, "Add a tree")
    expect(figure(page, "Trees")).to_have_text("1")
    loss = http.get("/playground/boosting?trees=1").json()["train_loss"][1]
    expect(figure(page, "Training RMSE")).to_have_text(f"{loss:.3g}")
    press(page, "Run")
    expect(figure(page, "Trees")).not_to_have_text(re.compile("^[123]$"))
    press(page, "Reset")
    expect(figure(page, "Trees")).to_have_text("0")
    expect(page.get_by_role("button", name="Run")).to_be_visible()
    page.get_by_role("link", name="GOSS").click()
    expect(figure(page, "Rows used")).to_be_visible()
    before = drawing(page)
    press(page, "Draw again")
    assert drawing(page) != before


def test_a_narrow_dark_screen_is_asked_for_the_key(browser, server, http):
    push(http, "locked", tk.train(customers(), target="churned", n_estimators=1))
    page = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.goto(f"{server.url}/#/models/locked")
    for key, complaint in (("wrong", ""), (server.key, "The server did not accept that key.")):
        expect(page.get_by_role("dialog").locator(".problem")).to_have_text(complaint)
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")
    expect(card(page, "Trees")).to_contain_text("Tree 0 has")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(21, 20, 19)")
    press(page, "Light theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 244, 241)")
    page.close()
