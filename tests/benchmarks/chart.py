"""A chart of the ratios that `run.py` has measured."""

from matplotlib import pyplot, rc_context, ticker

Ratios = dict[str, dict[str, float]]
"""For each panel's title, the other contender's time over ours in each workload."""


def draw(panels: Ratios, path: str) -> None:
    """Write a bar for each workload, on a logarithmic axis with 1 as its base line."""
    names = list(dict.fromkeys(name for ratios in panels.values() for name in ratios))
    size = (1.8 + 3 * len(panels), 0.8 + 0.2 * len(names))
    with rc_context({"svg.fonttype": "none", "font.size": 8, "svg.hashsalt": "0"}):
        figure, axes = pyplot.subplots(
            1, len(panels), figsize=size, sharey=True, squeeze=False, layout="constrained"
        )
        for panel, (title, ratios) in zip(axes[0], panels.items()):
            values = list(ratios.values())
            colours = ["#2a7ab0" if value >= 1 else "#d1751f" for value in values]
            rows = [names.index(name) for name in ratios]
            bars = panel.barh(rows, [value - 1 for value in values], left=1, color=colours)
            labels = [f"{value:.0f}" if value >= 10 else f"{value:.2f}" for value in values]
            panel.bar_label(bars, labels, padding=2)
            panel.axvline(1, color="black", linewidth=0.6)
            panel.set(xscale="log", xlim=(min(*values, 1) / 2, max(*values, 1) * 3), title=title)
            panel.xaxis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())
            panel.spines[["top", "right"]].set_visible(False)
        axes[0, 0].set_yticks(range(len(names)), names)
        axes[0, 0].set_ylim(len(names), -1)
        figure.supxlabel("The other's time over ours: above 1, we are faster")
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
