"""How long each of the playground's sliders takes to answer in Chromium: from its input to the next painted frame."""

import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from browsers import headless_chromium
from servers import PATIENCE_S, Server

N_MOVES = 20
MOVE = """async (slider, share) => {
  const lab = slider.closest(".lab");
  const drawn = new Promise((resolve) => {
    const observer = new MutationObserver(() => lab.ariaBusy === "false" && resolve(observer.disconnect()));
    observer.observe(lab, { attributeFilter: ["aria-busy"] });
  });
  const started = performance.now();
  slider.value = Number(slider.min) + share * (slider.max - slider.min);
  slider.dispatchEvent(new Event("input"));
  await drawn;
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - started;
}"""


def measure(page, label):
    """Each slider is left at its highest, which is the most work for those that follow."""
    page.locator(".lab[aria-busy=false] canvas").first.wait_for()
    sliders = page.get_by_role("slider").all()
    times = [slider.evaluate(MOVE, share) for slider in sliders for share in np.linspace(0, 1, N_MOVES).tolist()]
    print(f"| {label} | {np.median(times):.0f} | {np.percentile(times, 95):.0f} | {max(times):.0f} |")


def main():
    with tempfile.TemporaryDirectory() as store, Server(store) as server, headless_chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(1000 * PATIENCE_S)
        print("| lesson | median, ms | p95 | slowest |\n|---|---|---|---|")
        for lesson in ("growth", "binning", "goss", "bundles", "boosting"):
            page.goto(f"{server.url}/#/learn/{lesson}")
            page.locator(f"a[href$='{lesson}'][aria-current]").wait_for()
            measure(page, lesson)
        page.get_by_role("button", name="Run").click()
        page.get_by_role("button", name="Run").wait_for()  # It reads "Pause" until the last tree.
        measure(page, "boosting, all trees grown")


if __name__ == "__main__":
    main()
