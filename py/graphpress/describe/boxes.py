"""Groups a graph's nodes into few enough boxes to read: by scope, then by chain, then by depth."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

Sources = Mapping[str, Sequence[str]]  # For each node in execution order, those that it reads.


@dataclass
class Box:
    first: str  # The scopes or nodes at its two ends, which may be the same.
    last: str
    nodes: list[str]


def group(sources: Sources, alone: Collection[str], limit: int) -> list[Box]:
    """The nodes `alone` keep a box each. Boxes come in execution order."""
    position = {name: index for index, name in enumerate(sources)}
    singles = [Box(name, name, [name]) for name in sources if name in alone]
    room = max(limit - len(singles), 1)
    boxes = _by_scope([name for name in sources if name not in alone], room)
    boxes.sort(key=lambda box: position[box.nodes[-1]])
    if len(boxes) > room:
        boxes = _join_chains(boxes, singles, sources, room)
    if len(boxes) > room:
        boxes = _join_runs(boxes, sources, room)
    return sorted(singles + boxes, key=lambda box: position[box.nodes[-1]])


def _by_scope(names: list[str], room: int) -> list[Box]:
    """Opens the largest scopes that fit, and those that would hide too much even if they do not."""
    done: list[Box] = []
    heap = [(-len(names), "", 0, names)] if names else []
    while heap:
        _, scope, depth, members = heapq.heappop(heap)
        parts = defaultdict(list)
        for name in members:
            parts["/".join(name.split("/")[: depth + 1])].append(name)
        fits = len(done) + len(heap) + len(parts) <= room
        hides_too_much = not depth or len(members) > max(4 * len(names) / room, 16)
        if len(members) == 1:
            done.append(Box(members[0], members[0], members))
        elif fits or hides_too_much:
            for name, inner in parts.items():
                heapq.heappush(heap, (-len(inner), name, depth + 1, inner))
        else:
            done.append(Box(scope, scope, members))
    return done


def _links(boxes: Sequence[Box], sources: Sources) -> set[tuple[int, int]]:
    index_of = {name: index for index, box in enumerate(boxes) for name in box.nodes}
    pairs = (
        (index_of.get(source), index_of[name]) for name in index_of for source in sources[name]
    )
    return {(a, b) for a, b in pairs if a is not None and a != b}


def _joined(boxes: Sequence[Box]) -> Box:
    return Box(boxes[0].first, boxes[-1].last, [name for box in boxes for name in box.nodes])


def _join_chains(boxes: list[Box], singles: list[Box], sources: Sources, room: int) -> list[Box]:
    """Joins boxes that follow each other with no fork, into chains no longer than needed."""
    before, after = defaultdict(list), defaultdict(list)
    for a, b in _links(boxes + singles, sources):
        after[a].append(b)
        before[b].append(a)
    chains: list[list[int]] = []
    ending_at: dict[int, list[int]] = {}
    for index in range(len(boxes)):
        source = before[index][0] if len(before[index]) == 1 else None
        if source in ending_at and len(after[source]) == 1:
            ending_at[index] = ending_at.pop(source)
        else:
            chains.append(ending_at.setdefault(index, []))
        ending_at[index].append(index)
    length, longest = 2, max(map(len, chains))
    while length < longest and sum(-(-len(chain) // length) for chain in chains) > room:
        length += 1 + length // 8
    pieces = (
        chain[start : start + length] for chain in chains for start in range(0, len(chain), length)
    )
    return [_joined([boxes[index] for index in piece]) for piece in sorted(pieces, key=max)]


def _join_runs(boxes: list[Box], sources: Sources, room: int) -> list[Box]:
    """Cuts the order into runs, near even marks, where the fewest results are in flight."""
    last_reader: dict[int, int] = {}
    for a, b in _links(boxes, sources):
        last_reader[a] = max(last_reader.get(a, a), b)
    in_flight, changes = [0], [0] * (len(boxes) + 1)
    for a, b in last_reader.items():
        changes[a + 1] += 1
        changes[b + 1] -= 1
    for change in changes[1:]:
        in_flight.append(in_flight[-1] + change)
    span = max(len(boxes) / room, min(8, len(boxes) / 8))
    windows = (
        range(int(k * span) + 1, min(int((k + 1) * span) + 1, len(boxes))) for k in range(room - 1)
    )
    cuts = [0, *(min(w, key=in_flight.__getitem__) for w in windows if w), len(boxes)]
    return [_joined(boxes[start:end]) for start, end in itertools.pairwise(cuts)]


def shared_scope(boxes: Sequence[Box]) -> str:
    """The start that most names have in common, and that labels can leave out."""
    paths = [box.last.split("/")[:-1] for box in boxes]
    starts = Counter("/".join([*path[:end], ""]) for path in paths for end in range(len(path) + 1))
    return max(
        (start for start, count in starts.items() if count >= 0.8 * len(boxes)), key=len, default=""
    )
