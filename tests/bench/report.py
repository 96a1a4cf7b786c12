"""Turns the JSON of measure.py into a Markdown table, a chart, and JSON with medians and ratios."""
import argparse
import json
import operator
import statistics
from collections import namedtuple

# `peer` is a prefix: of the contenders that have it, the best counts. `column` picks among several figures.
Row = namedtuple("Row", "title unit comparison ours peer better target column", defaults=[0])
LOWER, HIGHER = "lower", "higher"
ROWS = [
    Row("One connection's whole life, C API", "µs", "life", "hawser", "rdma-core", LOWER, 0.9),
    Row("Start of process to first connection", "ms", "start", "hawser", "rdma-core", LOWER, 1),
    Row("1,000 connects in C++, against a loop", "/s", "burst", "hawser", "loop", HIGHER, 3),
    Row("1,000 connects in C++, against cmtime", "/s", "burst", "hawser", "cmtime", HIGHER, 1),
    Row("rsocket, 64-byte sends", "/s", "rsocket-rate", "hawser", "rdma-core", HIGHER, 1),
    Row("rsocket, 64-byte sends with MSG_MORE", "/s", "rsocket-rate-more", "hawser", "rdma-core", HIGHER, 2),
    Row("rsocket, 64-byte round trip", "µs", "rsocket-latency", "hawser", "rdma-core", LOWER, 1),
    Row("rsocket, 1 MiB sends", "MiB/s", "bandwidth", "rsocket", "ib_write_bw", HIGHER, 0.95),
    Row("One busy rsocket among 1,000 idle", "µs", "repoll", "among", "alone", LOWER, 1.5),
    Row("Messages, 64 bytes, rate", "/s", "message-rate", "hawser", "ib_send_bw", HIGHER, 5),
    Row("Messages, round trip, against perftest", "µs", "message-latency", "hawser", "ib_send_lat", LOWER, 1.15),
    Row("Messages, round trip, against libfabric", "µs", "message-latency", "hawser", "fi_pingpong", LOWER, 1),
    Row("Blocks", "MiB/s", "bandwidth", "blocks", "ib_write_bw", HIGHER, 0.95),
    Row("Large stream sends", "MiB/s", "bandwidth", "stream", "ib_write_bw", HIGHER, 0.95),
    Row("An idle link's pinned memory, against an rsocket", "KiB", "idle", "hawser", "rdma-core", LOWER, 0.25),
    Row("Time for each of 5,000 connections", "µs", "scale", "5,000", "500", LOWER, 1.3),
    Row("Memory for each of 5,000 connections", "KiB", "scale", "5,000", "500", LOWER, 1.3, 1),
]


def best(figures, prefix, row):
    sides = []
    for name, runs in figures.items():
        if name.startswith(prefix):
            values = [run[row.column] for run in runs]
            sides.append({"name": name, "median": statistics.median(values), "min": min(values), "max": max(values)})
    return (min if row.better == LOWER else max)(sides, key=operator.itemgetter("median"))


def summarise(row, figures):
    ours, peer = best(figures, row.ours, row), best(figures, row.peer, row)
    ratio = ours["median"] / peer["median"]
    return {"work": row.title, "unit": row.unit, "ours": ours, "peer": peer, "ratio": ratio, "better": row.better,
            "target": row.target, "met": ratio <= row.target if row.better == LOWER else ratio >= row.target}


def side_text(side):
    median, low, high = (f"{side[key]:,.0f}" if side[key] >= 100 else f"{side[key]:.3g}" for key in ("median", "min", "max"))
    return f"{median} ({low}-{high})"


def table(summaries):
    lines = ["| Work | Unit | Hawser | Peer | Peer's figure | Ratio | Target |", "|---|---|---|---|---|---|---|"]
    for row in summaries:
        target = f"{'≤' if row['better'] == LOWER else '≥'} {row['target']:g}: {'met' if row['met'] else '**missed**'}"
        lines.append(f"| {row['work']} | {row['unit']} | {side_text(row['ours'])} | {row['peer']['name']} "
                     f"| {side_text(row['peer'])} | {row['ratio']:.2f} | {target} |")
    return "\n".join(lines)


def chart(summaries):
    """Bars of how many times better than the peer, on a square-root scale, each with its target."""
    def times_better(row, key):
        return 1 / row[key] if row["better"] == LOWER else row[key]

    longest = max(times_better(row, key) for row in summaries for key in ("ratio", "target"))
    left, height = 320, 50 + 24 * len(summaries)

    def x_of(times):
        return round(left + 400 * (times / longest) ** 0.5)

    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{height}" font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>',
             '<text x="10" y="20">Times better than the peer (square-root scale). Dashes: equal. Black marks: targets.</text>']
    for index, row in enumerate(summaries):
        y, end, goal = 36 + 24 * index, x_of(times_better(row, "ratio")), x_of(times_better(row, "target"))
        parts += [f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{row["work"]}</text>',
                  f'<rect x="{left}" y="{y}" width="{end - left}" height="17" fill="{"#4a90b8" if row["met"] else "#e0913c"}"/>',
                  f'<rect x="{goal}" y="{y - 2}" width="2" height="21"/>',
                  f'<text x="{max(end, goal) + 8}" y="{y + 13}">{times_better(row, "ratio"):.2f}</text>']
    parts.append(f'<path d="M{x_of(1)} 30V{height - 8}" stroke="#555" stroke-dasharray="3"/></svg>')
    return "\n".join(parts) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", help="gains a summary; the chart goes beside it")
    path = parser.parse_args().results
    with open(path) as source:
        results = json.load(source)
    figures = results["figures"]
    results["summary"] = [summarise(row, figures[row.comparison]) for row in ROWS if row.comparison in figures]
    with open(path, "w") as output:
        print(json.dumps(results, ensure_ascii=False), file=output)
    with open(path.removesuffix(".json") + ".svg", "w") as output:
        output.write(chart(results["summary"]))
    print(table(results["summary"]))


main()
