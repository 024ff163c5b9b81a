"""The two forms of timed code: a function, and a statement of the api group."""

import ast
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from workloads.api import ApiWorkload

from tensordict import is_tensor_collection


class Job(Protocol):
    def result(self) -> object:
        """Run once, and return what to compare with the other contenders."""

    def time(self, number: int) -> float:
        """Return the mean seconds of `number` calls."""


@dataclass(frozen=True)
class FunctionJob:
    call: Callable[[], Any]
    between_turns: Callable[[], Any]

    def result(self) -> object:
        return self.call()

    def time(self, number: int) -> float:
        self.between_turns()
        return timeit.timeit(self.call, number=number) / number


class StatementJob:
    def __init__(self, workload: ApiWorkload) -> None:
        from workloads.api_inputs import make_variables  # It imports torch.

        self.case = workload.case
        self.container = workload.container
        tree = ast.parse(f"{self.case.setup}\n{self.case.statement}")
        self.is_expression = isinstance(tree.body[-1], ast.Expr)
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        self.variables = make_variables(workload.container, names)
        # timeit puts the code in a function, where `td += 1` would make `td` a local variable.
        setup = f"global td\n{self.case.setup}"
        self.timer = timeit.Timer(self.case.statement, setup, globals=self.variables)

    def set_up(self) -> None:
        exec(self.case.setup, self.variables)

    def run(self) -> object:
        """Return the statement's value, or the container if the statement has no value."""
        if self.is_expression:
            return eval(self.case.statement, self.variables)
        exec(self.case.statement, self.variables)
        return self.variables.get("td")

    def result(self) -> object:
        self.set_up()
        value = self.run()
        if isinstance(value, type) or not is_tensor_collection(value):
            return {"value": value}
        # The libraries differ in which results stay lazy, so compare the dense forms.
        if self.container in ("lazy", "record"):
            value = value.to_tensordict()
        return {"value": value, "batch_size": value.batch_size}

    def time(self, number: int) -> float:
        if self.case.setup:
            return sum(self.timer.timeit(1) for _ in range(number)) / number
        return self.timer.timeit(number) / number
