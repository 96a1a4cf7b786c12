"""Unmodified programs under the preload."""
from rig import figure

from .registry import Measure, comparison


def counts(rig, program):
    figures = {}
    for name, contender in {"Hawser": "hawser", **({"rdma-core 65": rig.peers} if rig.peers else {})}.items():
        said = rig.run("tests/bench/preloaded", contender, program, "both")
        figures[f"instructions of {name}"], figures[f"calls of {name}"] = map(float, said.split())
    return figures


# On the usual clock, the programs' timers would add to these counts.
@comparison(Measure.COUNTING_CLOCK, needs_guest=True, slow=True, label="count")
def redis(rig):
    return counts(rig, "redis")


@comparison(Measure.COUNTING_CLOCK, needs_guest=True, slow=True, label="count")
def iperf3(rig):
    return counts(rig, "iperf3")


@comparison(Measure.COUNT, needs_guest=True)
def preload_calls(rig):
    said = rig.run("tests/clients/preloaded-calls", "quick")
    works = {"nginx": "a short nginx connection", "Redis": "a request to Redis from 1 of redis-benchmark"}
    calls = {f"{name} {way}": figure(rf"^# {work}, preload {mode}: (\S+) calls", said)
             for name, work in works.items() for way, mode in {"preloaded": "both", "on TCP": "none"}.items()}
    return {**calls, "added to nginx": calls["nginx preloaded"] - calls["nginx on TCP"]}
