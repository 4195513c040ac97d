"""Writes the latest results into docs/benchmarks.md, and draws the main ones."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from harness import RESULTS

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
HEADINGS = {
    "loading": "Shuffled batches",
    "working": "Beside a consumer that works",
    "random_access": "Random access",
    "threads": "Threads",
    "images": "Images",
    "recipes": "Training recipes",
    "own_code": "Your own code",
    "sequences": "Sequences",
    "series": "Rolling windows",
    "text": "CSV and LibSVM",
    "tables": "Typed tables",
    "clicks": "Click logs",
    "derive": "Deriving",
    "formats": "Containers and other formats",
    "metrics": "Metrics",
    "integrity": "Checks",
    "scale": "Cold and large data",
    "buckets": "From a bucket",
    "growth": "Ten times the size",
    "training": "Views and PyTorch",
    "gpu": "Into a GPU",
    "mxnet_iterators": "MXNet's iterators, from the second epoch on",
    "releases": "Beside the last release",
}

RACES = ["Workload", "rowmap", "Fastest peer", "Ratio", "Target", "Others"]
FIGURES = ["Figure", "Found", "At most", "Detail"]

Result = dict[str, Any]


def number(value: float) -> str:
    """Three digits, with a prefix from ten thousand on."""
    for size, prefix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if float(f"{value:.3g}") >= max(size, 1e4):
            return f"{value / size:.3g}{prefix}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def race_row(result: Result) -> list[str]:
    values, ours, peer, target = (result[it] for it in ("values", "ours", "peer", "target"))
    reached = result["ratios"][peer]
    verdict = f"{target:g}×{'' if reached >= target else ', **missed**'}" if target else ""
    others = (f"{name}: {number(it)}" for name, it in values.items() if name not in (ours, peer))
    return [
        result["title"],
        f"{number(values[ours])} {result['unit']}",
        f"{peer}: {number(values[peer])}",
        f"{number(reached)}×",
        verdict,
        "; ".join(others).replace("limit: ", "limit, "),
    ]


def figure_row(result: Result) -> list[str]:
    found, most = result["found"], result["most"]
    verdict = "" if most is None else f"{most:g}{'' if found <= most else ', **missed**'}"
    return [result["title"], number(found), verdict, result["detail"]]


def table(head: list[str], rows: list[list[str]]) -> list[str]:
    lines = ["| " + " | ".join(row) + " |" for row in [head, ["---"] * len(head), *rows]]
    return [*lines, ""] if rows else []


def updated(head: list[str], rows: list[list[str]], earlier: str) -> list[str]:
    """A table of these rows, and of the others that an earlier text has under the same head."""
    if len({row[0] for row in rows}) < len(rows):
        raise ValueError(f"a row would replace another of its title: {[row[0] for row in rows]}")
    body = earlier.partition("| " + " | ".join(head) + " |\n")[2].partition("\n\n")[0]
    kept = [line[2:-2].split(" | ") for line in body.splitlines()[1:]]
    return table(head, list({row[0]: row for row in [*kept, *rows]}.values()))


def growth_table(results: list[Result]) -> list[str]:
    """A row for each operation, and a column for each dimension."""

    def cost(value: float, factor: float, is_flagged: bool, unit: str) -> str:
        text = f"{number(max(round(value, 1), 0))} {unit} ({factor:.1f}×)"
        return f"**{text}**" if is_flagged else text

    dimensions = list(dict.fromkeys(it["dimension"] for it in results))
    rows: dict[str, dict[str, str]] = {}
    for it in results:
        cell = f"{cost(*it['ms'], 'ms')}<br>{cost(*it['mib'], 'MiB')}"
        rows.setdefault(it["title"], dict.fromkeys(dimensions, ""))[it["dimension"]] = cell
    return table(["Operation", *dimensions], [[name, *it.values()] for name, it in rows.items()])


def value_of(text: str) -> float:
    """The first `number` in a cell."""
    digits, prefix = re.findall(r"([\d.,]+)([kMG]?)", text)[0]
    return float(digits.replace(",", "")) * {"": 1, "k": 1e3, "M": 1e6, "G": 1e9}[prefix]


def chart(page: str) -> None:
    """The page's numbered workloads: a bar for rowmap, and marks for the target and the limit."""
    rows = [line[2:-2].split(" | ") for line in re.findall(r"^\| W\d+\w?: .*", page, re.MULTILINE)]
    shown = [row for row in rows if len(row) == len(RACES) and "×" in row[4]]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rowmap", "font.size": 9})
    _, axes = plt.subplots(figsize=(10, 0.3 * len(shown) + 1), layout="constrained")
    shown.sort(key=lambda row: value_of(row[0]))
    for at, (title, ours, fastest, ratio, target, others) in enumerate(shown):
        (peer, _, rate), reached = fastest.rpartition(": "), value_of(ratio)
        limits = [value_of(it) / value_of(rate) for it in re.findall(r"limit, .*?: (\S+)", others)]
        limits = [1 / it for it in limits] if ours.endswith(" ms") else limits
        axes.barh(title.replace("`", ""), reached - 1, left=1, color="#5b9bd5")
        axes.plot(value_of(target), at, "k|", markersize=14, label="target")
        axes.plot(limits, [at] * len(limits), "D", color="#c55a11", label="limit")
        end = max(1, reached, value_of(target), *limits)
        axes.text(end * 1.03, at, f"  {ratio} {peer}", va="center")
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(handles[:2], labels[:2], loc="upper right")
    axes.set(xscale="log", xlim=(0.6, 1500), xlabel="rowmap's speed over the fastest peer's")
    axes.set_xticks([1, 2, 3, 5, 10, 20, 50], ["1×", "2×", "3×", "5×", "10×", "20×", "50×"])
    axes.invert_yaxis()
    plt.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


def publish() -> None:
    """A section that has no results here keeps the rows that the page has."""
    saved = [json.loads(path.read_text()) for path in RESULTS.glob("*.json")]
    saved.sort(key=lambda section: section["number"])
    before, marker, old = PAGE.read_text().partition("<!-- benches/publish.py writes the rest. -->")
    lines = ["", ""]
    for script, heading in HEADINGS.items():
        heading = f"### {heading} (`{script}`)"
        kept = old.partition(heading)[2].partition("### ")[0].strip()
        sections = [each for each in saved if each["script"] == script]
        results = [it for each in sections for it in each["results"]]
        is_partial = any(each["sections"] > len(sections) for each in sections)
        earlier = kept if is_partial else ""
        new = updated(RACES, [race_row(it) for it in results if "peer" in it], earlier)
        new += updated(FIGURES, [figure_row(it) for it in results if "found" in it], earlier)
        new += growth_table([it for it in results if "dimension" in it])
        lines += [heading, "", *(new or [kept, ""])] if new or kept else []
    PAGE.write_text(before + marker + "\n".join(lines))
    chart(PAGE.read_text())


if __name__ == "__main__":
    publish()
