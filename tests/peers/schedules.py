"""HEFT, a bound and a check of waits, for kernel graphs whose kernels use whole buffers."""

import bisect
from collections import defaultdict
from typing import Any

Graph = dict[str, Any]


def predecessors(graph: Graph) -> list[set[int]]:
    writers: dict[str, set[int]] = defaultdict(set)
    readers: dict[str, set[int]] = defaultdict(set)
    before: list[set[int]] = []
    for at, kernel in enumerate(graph["kernels"]):
        reads, writes = kernel.get("reads", []), kernel.get("writes", [])
        before.append(set().union(*(writers[b] for b in reads + writes), *(readers[b] for b in writes)))
        for buffer in reads:
            readers[buffer].add(at)
        for buffer in writes:
            writers[buffer], readers[buffer] = {at}, set()
    return before


def paths_to_the_end(graph: Graph) -> list[int]:
    costs = [kernel["cost"] for kernel in graph["kernels"]]
    paths = costs.copy()
    for at, before in reversed(list(enumerate(predecessors(graph)))):
        for other in before:
            paths[other] = max(paths[other], costs[other] + paths[at])
    return paths


def makespan_bound(graph: Graph, streams: int) -> float:
    work: int = sum(kernel["cost"] for kernel in graph["kernels"])
    return max(*paths_to_the_end(graph), work / streams)


def heft(graph: Graph, streams: int) -> int:
    """Longest path first, each kernel in the gap where it ends soonest."""
    before, paths = predecessors(graph), paths_to_the_end(graph)
    busy: list[list[tuple[int, int]]] = [[] for _ in range(streams)]
    ends: dict[int, int] = {}
    for at in sorted(range(len(paths)), key=lambda at: -paths[at]):
        cost, ready = graph["kernels"][at]["cost"], max((ends[other] for other in before[at]), default=0)
        starts = []
        for spans in busy:
            start = ready
            for begin, end in spans:
                if start + cost > begin:
                    start = max(start, end)
            starts.append(start)
        ends[at] = min(starts) + cost
        bisect.insort(busy[starts.index(min(starts))], (min(starts), ends[at]))
    return max(ends.values())


def conflicts(plan: Graph) -> dict[str, set[str]]:
    """For each kernel, those with which it shares a byte that one of the two writes."""
    spans = {
        buffer["name"]: (buffer["offset"], buffer["offset"] + buffer["bytes"])
        for buffer in plan["buffers"]
        if "offset" in buffer
    }
    sharing = {
        a: {b for b, (start, end) in spans.items() if start < spans[a][1] and spans[a][0] < end}
        for a in spans
    }
    uses = {k["name"]: {*k.get("reads", []), *k.get("writes", [])} for k in plan["kernels"]}
    found: dict[str, set[str]] = defaultdict(set)
    for kernel in plan["kernels"]:
        written = set().union(*(sharing.get(buffer, {buffer}) for buffer in kernel.get("writes", [])))
        for other in uses:
            if other != kernel["name"] and uses[other] & written:
                found[other].add(kernel["name"])
                found[kernel["name"]].add(other)
    return found


def spare_waits(plan: Graph) -> int:
    """The waits without which each two kernels that conflict would still be in order."""
    commands: list[tuple[int, str, Any]] = []
    left = [stream[::-1] for stream in plan["streams"]]
    raised: set[int] = set()
    while any(left):
        for stream, rest in enumerate(left):
            while rest and ("wait" not in rest[-1] or rest[-1]["wait"] in raised):
                [(verb, operand)] = rest.pop().items()
                commands.append((stream, verb, operand))
                if verb != "launch":
                    raised ^= {operand}
    launches = [operand for _, verb, operand in commands if verb == "launch"]
    bits = {kernel: 1 << at for at, kernel in enumerate(launches)}
    rivals = conflicts(plan)
    needs = {k: sum(bits[other] for other in rivals[k] if bits[other] < bits[k]) for k in launches}

    def is_safe(skipped: int | None) -> bool:
        known, events = [0] * len(left), {}
        for at, (stream, verb, operand) in enumerate(commands):
            if verb == "record":
                events[operand] = known[stream]
            elif verb == "wait":
                known[stream] |= 0 if at == skipped else events[operand]
            elif needs[operand] & ~known[stream]:
                return False
            else:
                known[stream] |= bits[operand]
        return True

    assert is_safe(None), "the plan has a race"
    return sum(is_safe(at) for at, (_, verb, _) in enumerate(commands) if verb == "wait")
