"""What the benchmarks share: data, timing and the table of results."""

import os
import platform
import re
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

# Public tables, kept outside the repository. docs/benchmarks.md says where they come from.
DATA = Path(os.environ.get("TREEKILN_DATA", Path(__file__).parents[2] / "shared" / "data"))


def make_classification(n_rows, n_features, seed):
    """Continuous features of mixed shapes. The label is a noisy function of most of them, with interactions."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    half = n_features // 2
    signal = np.sin(2 * X[:, :half]) @ np.linspace(1, 0.2, half) + (X[:, :half:2] * X[:, half : 2 * half : 2]).sum(1)
    X[:, ::3] = np.exp(X[:, ::3])
    return X, (signal + rng.logistic(size=n_rows) > 0).astype(np.int64)


def best_times(contenders, repeats):
    """Run the named functions in turn, so that drift in the machine's speed hits all alike."""
    seconds, results = dict.fromkeys(contenders, np.inf), {}
    for _ in range(repeats):
        for name, run in contenders.items():
            start = time.perf_counter()
            results[name] = run()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, results


def print_machine():
    cpu_info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    packages = ", ".join(f"{package} {version(package)}" for package in ("treekiln", "numba", "lightgbm"))
    print(f"{name[1] if name else platform.machine()}; {packages}\n")


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def distinct(cells, key):
    return list(dict.fromkeys(cell[key] for cell in cells))


def having(cells, **wanted):
    return [cell for cell in cells if cell.items() >= wanted.items()]


def draw_ratios(panels, path):
    """`panels` has, under each title, each case's ratio and fastest peer."""
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "treekiln", "font.size": 9})
    figure, axes = plt.subplots(1, len(panels), figsize=(10, 4.2), sharey=True, layout="constrained")
    for panel, (title, cases) in zip(axes, panels.items(), strict=True):
        bars = panel.barh(list(cases), [ratio for ratio, _ in cases.values()], color="#b4532a")
        panel.bar_label(bars, [f"{ratio:.1f}x {peer}" for ratio, peer in cases.values()], padding=3)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=title, xlabel="times as fast as the fastest peer")
        panel.margins(x=0.6, y=0.02)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
