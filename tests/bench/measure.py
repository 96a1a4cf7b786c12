"""Runs the contenders of each comparison in turn, several times, and writes every figure as JSON."""
import argparse
import fnmatch
import json
import os
import platform
import subprocess
import sys

from workloads import MIB, Workloads

# These are quick and noisy, so they get three times the rounds.
SHORT = {"life"}


def contenders(work, peers):
    """Comparison -> contender -> a function that measures it once."""

    def on_peers(measure, prefix=""):
        return {prefix + name: (lambda folder=folder: measure(folder)) for name, folder in peers.items()}

    def on_all(measure):
        return {"hawser": lambda: measure(work.ours), **on_peers(measure)}

    def rate(test):
        return lambda: work.hawser_bench(test)["per_second"]

    return {
        "life": on_all(work.whole_life),
        "start": on_all(work.first_connection),
        "burst": {"hawser": work.connect_burst, **on_peers(work.connect_loop, "loop, "),
                  **on_peers(work.cmtime, "cmtime, ")},
        "rsocket-rate": on_all(lambda library: work.small_sends(library, "plain")),
        "rsocket-rate-more": on_all(lambda library: work.small_sends(library, "more")),
        "rsocket-latency": on_all(lambda library: 2 * work.rstream(library, 64, 1, 3000)),
        "bandwidth": {
            "rsocket": lambda: 1e6 / work.rstream(work.ours, MIB, 32, 1),
            **on_peers(lambda library: 1e6 / work.rstream(library, MIB, 32, 1)),
            "stream": rate("stream"),
            "blocks": rate("blocks"),
            "ib_write_bw": lambda: work.perftest("ib_write_bw", MIB, 64)[3],
        },
        "repoll": {"among 1,000": lambda: work.rsocket_among_idle(1000), "alone": lambda: work.rsocket_among_idle(0)},
        "message-rate": {"hawser": rate("messages"), "ib_send_bw": lambda: work.perftest("ib_send_bw", 64, 20000)[4] * 1e6},
        "message-latency": {
            "hawser": lambda: 1e6 / work.hawser_bench("latency", "--spin")["per_second"],
            "ib_send_lat": lambda: 2 * work.perftest("ib_send_lat", 64, 10000)[5],
            "fi_pingpong": work.fi_pingpong,
        },
        "idle": {"hawser": work.idle_link, **on_peers(work.rsocket_pinned)},
        "scale": {"5,000": lambda: work.held_connections(5000), "500": lambda: work.held_connections(500)},
    }


def system_library():
    """Its name, from a version such as 1.3.44.0."""
    version = subprocess.check_output(["pkg-config", "--modversion", "librdmacm"], text=True)
    return "rdma-core " + version.split(".")[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build")
    parser.add_argument("output")
    parser.add_argument("comparisons", nargs="*", default=["*"], help="names, with wildcards")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--newer", metavar="LIBDIR", help="rdma-core 65's libraries")
    parser.add_argument("--addresses", nargs=2, default=["192.0.2.1", "192.0.2.2"], help="on two local devices")
    given = parser.parse_intermixed_args()

    in_guest = "HAWSER_FABRIC" in os.environ
    work = Workloads(given.build, *given.addresses, ["veth0", "veth1"] if in_guest else [])
    if not in_guest:
        print("burst runs without the 1 ms of delay that its targets assume", file=sys.stderr)
    peers = {system_library(): "", **({"rdma-core 65": given.newer} if given.newer else {})}
    chosen = {name: each for name, each in contenders(work, peers).items()
              if any(fnmatch.fnmatch(name, pattern) for pattern in given.comparisons)}
    if not chosen:
        parser.error("the comparisons are " + ", ".join(contenders(work, peers)))

    results = {"kernel": platform.release(), "guest": in_guest, "figures": {}}
    for name, each in chosen.items():
        figures = results["figures"][name] = {contender: [] for contender in each}
        for _ in range(given.rounds * (3 if name in SHORT else 1)):
            for contender, measure in each.items():
                figure = measure()
                figures[contender].append(list(figure) if isinstance(figure, tuple) else [figure])
        print("measured", name, file=sys.stderr, flush=True)
        with open(given.output, "w") as output:
            json.dump(results, output)


main()
