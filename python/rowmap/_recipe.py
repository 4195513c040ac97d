"""How a view was made, which is what its pickle holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


class Recipe:
    """A call that makes a view. It holds no view itself, so those that are left behind are freed.

    It unpickles as the call's result, once for all the views of a pickle that share it.

    Args:
        function: It takes what each of `inputs` makes, and then `arguments`.
        inputs: Other recipes, or objects that stand for themselves.
    """

    __slots__ = ("arguments", "function", "inputs")

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Any], *arguments: Any
    ) -> None:
        self.function, self.inputs, self.arguments = function, inputs, arguments

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self.function, (*self.inputs, *self.arguments)

    def steps(self) -> list[Recipe]:
        """All that lead here, each after its inputs, so that pickle need not recurse into any."""
        steps: dict[Recipe, None] = {}
        pending = [(self, False)]
        while pending:
            recipe, is_ready = pending.pop()
            if is_ready:
                steps[recipe] = None
            elif recipe not in steps:
                pending.append((recipe, True))
                pending.extend((it, False) for it in recipe.inputs if isinstance(it, Recipe))
        return list(steps)
