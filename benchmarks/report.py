"""A benchmark's results as JSON, as Markdown tables and as a chart."""

import json
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.conversation import Conversation
from benchmarks.measure import Measurement
from benchmarks.peers import PEERS
from benchmarks.stream_measure import StreamMeasurement
from benchmarks.streams import STREAMS
from benchmarks.workloads import WORKLOADS

# A column's title, and the peers whose times are its numerator and denominator.
_RATIOS = (
    ("Times as fast as ORT WebGPU", "ort-webgpu", "texelrt"),
    ("Time over CUDA graph", "texelrt", "torch-graph"),
    ("Vulkan over TF32", "texelrt-vulkan", "torch-tf32"),
    ("Vulkan fp16 over fp16", "texelrt-vulkan-fp16", "torch-fp16"),
)
_COLOURS = {"texelrt": "#d9541e", "ort": "#4878a8", "torch": "#8a8f98"}


@dataclass
class Report:
    command: str
    machine: str
    # Peer -> what it ran on, and peer -> why it did not run.
    peers: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    # Workload -> peer -> measurement.
    results: dict[str, dict[str, Measurement]] = field(default_factory=dict)
    streams: dict[str, dict[str, StreamMeasurement]] = field(default_factory=dict)

    def failures(self) -> list[str]:
        return [
            f"{peer} on {workload}: {measurement.failure}"
            for workload, row in (self.results | self.streams).items()
            for peer, measurement in row.items()
            if measurement.failure
        ]


def write_text(report: Report, folder: Path) -> None:
    (folder / "results.json").write_text(json.dumps(asdict(report), indent=2) + "\n", encoding="utf-8")
    (folder / "results.md").write_text(markdown(report), encoding="utf-8")


def markdown(report: Report) -> str:
    ratios = [ratio for ratio in _RATIOS if report.peers.keys() >= set(ratio[1:])]

    def times(row: dict[str, Measurement]) -> list[str]:
        cells = [_cell(row[peer].median_ms, _milliseconds) for peer in report.peers]
        return cells + [_ratio(row[above].median_ms, row[below].median_ms) for _, above, below in ratios]

    def errors(row: dict[str, Measurement]) -> list[str]:
        return [_cell(row[peer].relative_error, "{:.1e}".format) for peer in report.peers]

    def first_results(row: dict[str, Measurement]) -> list[str]:
        return [_cell(row[peer].first_result_s, "{:.2f}".format) for peer in report.peers]

    titles = [PEERS[peer].title for peer in report.peers]
    notes = [f"Command: `{report.command}`", f"Machine: {report.machine}"]
    notes += [f"{PEERS[peer].title}: {description}" for peer, description in report.peers.items()]
    notes += [f"{PEERS[peer].title} was skipped: {reason}" for peer, reason in report.skipped.items()]
    notes += [f"Failed: {failure}" for failure in report.failures()]
    sections = [
        "Median milliseconds, NumPy in to NumPy out:",
        _table(report, titles + [title for title, _, _ in ratios], times),
        "Relative error against onnxruntime on the CPU:",
        _table(report, titles, errors),
        "Seconds from opening to the first result, with whatever caches earlier work has warmed:",
        _table(report, titles, first_results),
    ]
    sections = (sections if report.results else []) + (_stream_sections(report) if report.streams else [])
    return "\n\n".join([*sections, "\n".join(f"- {note}" for note in notes)]) + "\n"


def _stream_sections(report: Report) -> list[str]:
    titles = [
        "Runs",
        "Median ms",
        "All runs, s",
        "Worst error",
        "Runs that planned or compiled",
        "Plans",
        "Passes in the last run",
        "Over texelrt's median",
    ]
    rows = [["Stream", "Peer", *titles], ["---", "---", *["---:"] * len(titles)]]
    for stream, row in report.streams.items():
        for peer, result in row.items():
            cells = [
                f"{len(result.times_ms)}" + " (out of time)" * result.out_of_time,
                _cell(result.median_ms, _milliseconds),
                _cell(result.total_s, "{:.2f}".format),
                _cell(result.relative_error, "{:.1e}".format),
                "–" if result.preparing_runs is None else str(len(result.preparing_runs)),
                "–" if result.plans is None else str(result.plans),
                _passes(stream, result.passes),
                _stream_ratio(result, row.get("texelrt")),
            ]
            rows.append([STREAMS[stream].title, PEERS[peer].title, *cells])
    return [
        "Streams, where every run has a new shape. Each peer starts in a new process with a cold shader cache, and "
        "the time of all runs includes opening. The last column compares the runs that both made:",
        _rows(rows),
    ]


def _passes(name: str, passes: int | None) -> str:
    stream = STREAMS[name]
    if passes is None:
        return "–"
    return f"{passes} ({passes / stream.llama.layers:.1f} a layer)" if isinstance(stream, Conversation) else str(passes)


def _stream_ratio(theirs: StreamMeasurement, ours: StreamMeasurement | None) -> str:
    if ours is None or ours is theirs or ours.failure or theirs.failure:
        return "–"
    return _ratio(*map(statistics.median, zip(*zip(theirs.times_ms, ours.times_ms))))


def write_chart(report: Report, path: Path) -> None:
    """A panel for each workload, each on its own linear scale."""
    from matplotlib.figure import Figure

    columns = min(3, len(report.results))
    rows = math.ceil(len(report.results) / columns)
    size = (2.5 + 3.2 * columns, 0.4 + rows * (0.5 + 0.25 * len(report.peers)))
    figure = Figure(figsize=size, layout="constrained")
    figure.suptitle("Median milliseconds, NumPy in to NumPy out (shorter is faster)")
    titles = [PEERS[peer].title for peer in report.peers]
    colours = [_COLOURS[peer.partition("-")[0]] for peer in report.peers]
    for index, (workload, row) in enumerate(report.results.items()):
        panel = figure.add_subplot(rows, columns, index + 1)
        times = [row[peer].median_ms for peer in report.peers]
        bars = panel.barh(titles, [time or 0 for time in times], color=colours)
        panel.bar_label(bars, [_cell(time, _milliseconds) for time in times], padding=3, fontsize=9)
        panel.set_title(WORKLOADS[workload].title, loc="left", fontsize=10, fontweight="bold")
        panel.invert_yaxis()
        panel.margins(x=0.2)
        panel.tick_params(left=False, bottom=False, labelbottom=False, labelleft=index % columns == 0)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=120)


def _table(report: Report, titles: Sequence[str], cells: Callable[[dict[str, Measurement]], Iterable[str]]) -> str:
    rows = [["Workload", *titles], ["---", *["---:"] * len(titles)]]
    rows += [[WORKLOADS[workload].title, *cells(row)] for workload, row in report.results.items()]
    return _rows(rows)


def _rows(rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(value: float | None, render: Callable[[float], str]) -> str:
    return "failed" if value is None else render(value)


def _milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _ratio(above: float | None, below: float | None) -> str:
    return f"{above / below:.2f}" if above and below else "–"
