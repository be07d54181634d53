"""The tables and the chart of the results."""

import math
from pathlib import Path
from statistics import geometric_mean

Row = tuple[str, str, dict[str, float]]
"""A case's name, its group, and each contender's microseconds."""

COLUMNS = {
    "lanewise": "Lanewise",
    "tuned": "tuned",
    "opencl": "OpenCL",
    "eager": "PyTorch",
    "compile": "torch.compile",
    "triton": "Triton",
    "tvm": "TVM",
    "nvcc": "nvcc",
}


def speedup(times: dict[str, float], who: str = "lanewise") -> float:
    """Over the better of PyTorch eager and torch.compile."""
    return min(times.get("eager", math.inf), times["compile"]) / times[who]


def table(rows: list[Row]) -> list[str]:
    columns = [who for who in COLUMNS if any(who in times for _, _, times in rows)]
    lines = [
        f"| workload | {' | '.join(COLUMNS[who] for who in columns)} | speed-up |",
        "|---" + "|--:" * (len(columns) + 1) + "|",
    ]
    for name, _, times in rows:
        cells = [f"{times[who]:.{0 if times[who] >= 100 else 1}f}" if who in times else "" for who in columns]
        lines.append(f"| {name} | {' | '.join(cells)} | {speedup(times):.2f} |")
    ratios = [speedup(times) for _, _, times in rows]
    return [
        *lines,
        "",
        f"Speed-ups: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}.",
    ]


def chart(rows: list[Row], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "lanewise"})
    figure, axes = plt.subplots(figsize=(8, 0.3 * len(rows) + 1), layout="constrained")
    axes.barh(
        [name for name, _, _ in rows],
        [speedup(times) for _, _, times in rows],
        color="#3b7dd8",
        label="Lanewise, untuned",
    )
    for who, marker, colour, size in (("triton", "D", "#e07b00", 32), ("tvm", "o", "#333333", 10)):
        marks = [(speedup(times, who), name) for name, _, times in rows if who in times]
        if marks:
            axes.scatter(
                *zip(*marks, strict=True), marker=marker, color=colour, s=size, label=COLUMNS[who], zorder=3
            )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("speed-up over the better of PyTorch eager and torch.compile")
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None})


def write(folder: Path, rows: list[Row]) -> None:
    main, others = [row for row in rows if row[1] == "main"], [row for row in rows if row[1] != "main"]
    lines = [
        "# Workload timings",
        "",
        "In microseconds. [Performance](../performance.md) has the method and the hardware.",
    ]
    folder.mkdir(parents=True, exist_ok=True)
    if main:
        lines += ["", "## Main shapes", "", *table(main)]
        if ratios := [times["opencl"] / times["lanewise"] for _, _, times in main if "opencl" in times]:
            lines.append(
                f"OpenCL takes {geometric_mean(ratios):.2f} times as long as CUDA, in the geometric mean."
            )
        chart(main, folder / "workloads.svg")
    if others:
        lines += ["", "## Small, odd and run-time shapes", "", *table(others)]
    (folder / "workloads.md").write_text("\n".join(lines) + "\n")
