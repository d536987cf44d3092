"""The graph of a pipeline: what follows what, and which edges are loops.

Dependencies have no cycle. Edges are added to them in the order that a run would meet them, and one
that would close a cycle is a *loop*. Any other is a *branch*: its target waits to be chosen.
"""

import graphlib
import heapq
from collections import deque
from collections.abc import Iterator, Mapping

from hubbub.apps.pipeline.model import COMPLETE, Step

DEFAULT_MAX_VISITS = 10

Graph = Mapping[str, list[str]]


class Flow:
    """A pipeline's graph, which never changes. Every dependency and target must name a step."""

    def __init__(self, steps: Mapping[str, Step]) -> None:
        self.steps = steps
        _refuse_cycle(steps)
        onward: dict[str, list[str]] = {id: [] for id in steps}
        for step in steps.values():
            for dependency in step.dependencies:
                onward[dependency].append(step.id)
        anywhere = {id: [*onward[id], *_targets(step)] for id, step in steps.items()}

        #: For each step, those that can choose it by a branch.
        self.choosers: dict[str, list[str]] = {id: [] for id in steps}
        #: The (source, target) of each loop.
        self.loops: list[tuple[str, str]] = []
        for source in _in_run_order(steps, anywhere):
            for target in _targets(steps[source]):
                if source == target or source in _reach(target, onward):
                    self.loops.append((source, target))
                else:
                    self.choosers[target].append(source)
                    onward[source].append(target)

        #: Every step after all that it waits for, and otherwise as in the file.
        self.order = _order(onward)
        #: For each step, those after it, not counting loops.
        self.after = {id: _reach(id, onward) for id in steps}
        #: For each step, those that a run can come to from it, by loops too.
        self.reachable = {id: _reach(id, anywhere) for id in steps}

    def is_looping(self, id: str) -> bool:
        return id in self.reachable[id]

    def max_visits(self, id: str) -> int:
        """The step's own limit. Without one, the default, or a higher limit in a loop before it."""
        stated = [
            step.max_visits
            for step in self.steps.values()
            if step.max_visits and self.is_looping(step.id) and id in self.reachable[step.id]
        ]
        return self.steps[id].max_visits or max([DEFAULT_MAX_VISITS, *stated])


def _targets(step: Step) -> list[str]:
    return list(dict.fromkeys(edge.target for edge in step.edges if edge.target != COMPLETE))


def _refuse_cycle(steps: Mapping[str, Step]) -> None:
    try:
        graphlib.TopologicalSorter({id: step.dependencies for id, step in steps.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        location = steps[cycle[0]].dependencies[cycle[1]]
        raise location.error(
            f"dependencies form a cycle: {' needs '.join(map(repr, cycle))}; "
            "to repeat steps, use `edges`"
        ) from None


def _in_run_order(steps: Mapping[str, Step], graph: Graph) -> Iterator[str]:
    """Yield steps breadth first from each start, beginning with starts that no edge leads to."""
    targets = {target for step in steps.values() for target in _targets(step)}
    starts = [id for id, step in steps.items() if not step.dependencies]
    seen = set()
    for start in sorted(starts, key=lambda id: id in targets):
        queue = deque([start])
        while queue:
            if (id := queue.popleft()) not in seen:
                seen.add(id)
                yield id
                queue += graph[id]


def _reach(start: str, graph: Graph) -> set[str]:
    found: set[str] = set()
    stack = list(graph[start])
    while stack:
        if (id := stack.pop()) not in found:
            found.add(id)
            stack += graph[id]
    return found


def _order(onward: Graph) -> list[str]:
    sorter = graphlib.TopologicalSorter[str](dict.fromkeys(onward, ()))
    for id, followers in onward.items():
        for follower in followers:
            sorter.add(follower, id)
    sorter.prepare()
    position = {id: number for number, id in enumerate(onward)}
    order = []
    ready: list[tuple[int, str]] = []
    while sorter.is_active():
        for id in sorter.get_ready():
            heapq.heappush(ready, (position[id], id))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order
