"""Draws docs/benchmarks.svg from the table of training steps in docs/benchmarks.md."""

import itertools
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
SHOWN = ["nnframe", "JAX", "Keras", "torch.compile", "PyTorch", "scikit-learn"]


def steps() -> dict[str, dict[str, float]]:
    """For each network, each library's microseconds."""
    lines = itertools.dropwhile(
        lambda line: "| µs per step" not in line, PAGE.open(encoding="utf-8")
    )
    table = itertools.takewhile(lambda line: line.startswith("|"), lines)
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    return {
        row[0]: {name: float(row[header.index(name)].replace(",", "")) for name in SHOWN}
        for row in rows
    }


def main() -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nnframe", "font.size": 9})
    networks, figure = steps(), Figure((9.5, 2.3), layout="constrained")
    figure.supxlabel("training steps per second, on two cores", size=9)
    panels = figure.subplots(1, len(networks), sharey=True)
    for axes, (network, times) in zip(panels, networks.items(), strict=True):
        speeds = [1e6 / times[name] for name in SHOWN]
        bars = axes.barh(SHOWN, speeds, color=["#2563c9"] + ["#9aa5b4"] * (len(SHOWN) - 1))
        axes.bar_label(bars, [f"{float(f'{speed:.2g}'):,.0f}" for speed in speeds], padding=3)
        axes.set_title(network, size=9, loc="left")
        axes.set(xticks=[], xlim=(0, 1.25 * max(speeds)), ylim=(len(SHOWN) - 0.5, -0.5))
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
