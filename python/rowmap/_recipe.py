"""How a view was made, which is what its pickle holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

#: A function, the earlier results that it is given, and its other arguments.
_Step = tuple[Callable[..., Any], list[int], tuple[Any, ...]]


class Recipe:
    """A call that makes a view. It holds no view itself, so those that are left behind are freed.

    Args:
        function: It takes what each of `inputs` makes, and then `arguments`.
        inputs: Other recipes, or objects that stand for themselves.
    """

    __slots__ = ("arguments", "function", "inputs")

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Any], *arguments: Any
    ) -> None:
        self.function, self.inputs, self.arguments = function, inputs, arguments

    def flatten(self) -> list[Any]:
        """All that leads here, once each and in order. Pickle would recurse through nested ones."""
        steps: list[Any] = []
        places: dict[int, int] = {}
        pending: list[tuple[Any, bool]] = [(self, False)]
        while pending:
            it, is_ready = pending.pop()
            if id(it) in places:
                continue
            if not isinstance(it, Recipe):
                steps.append(it)
            elif is_ready:
                steps.append((it.function, [places[id(each)] for each in it.inputs], it.arguments))
            else:
                pending.append((it, True))
                pending.extend((each, False) for each in reversed(it.inputs))
                continue
            places[id(it)] = len(steps) - 1
        return steps


def follow(steps: list[_Step | Any]) -> Any:
    """The result of the last of the steps that `Recipe.flatten` gave."""
    calls = [(place, step) for place, step in enumerate(steps) if isinstance(step, tuple)]
    last_use = {used: place for place, (_, inputs, _) in calls for used in inputs}
    results = list(steps)
    for place, (function, inputs, arguments) in calls:
        results[place] = function(*(results[used] for used in inputs), *arguments)
        for used in inputs:
            if last_use[used] == place:
                results[used] = None
    return results[-1]
