"""Runs the checks of uploads and jobs in child processes, a few at a time, for as long as their clients wait."""

from collections.abc import Callable, Sequence
from typing import TypeVar, TypeVarTuple

import anyio
from fastapi import Request

from app.errors import ClientLeft
from onnxfit.core.errors import Unavailable
from workers.isolation import Bounds, run_isolated
from workers.machine import available_cores

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class CheckQueue:
    def __init__(self, bounds: Bounds, max_waiting: int) -> None:
        self.stopping = False
        self._bounds = bounds
        self._max_waiting = max_waiting
        # Their own limit, so that slow checks never use up the threads that answer status polls.
        self.slots = anyio.CapacityLimiter(max(2, min(8, available_cores())))
        self._admitted = 0

    def refuse_if_full(self) -> None:
        if self._admitted >= self.slots.total_tokens + self._max_waiting:
            detail = f"The service is checking {self._admitted} other uploads and jobs, and can take no more."
            raise Unavailable("too_many_checks", f"{detail} Send the request again later.")

    async def run(self, request: Request, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Run a function of `workers.in_child.checks`. The request's body must have been read."""
        (answer,) = await self.run_each(request, function, [arguments])
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def run_each(
        self, request: Request, function: Callable[[*Arguments], T], calls: Sequence[tuple[*Arguments]]
    ) -> list[T | Exception]:
        """Return the answers in order. No further call starts once one has failed, so there may be fewer.

        They take at most half of the slots, and each gets in line anew. So another request waits for one at most.
        """
        self.refuse_if_full()
        client_left = False
        waiting = iter(enumerate(calls))
        answers: dict[int, T | Exception] = {}

        def check(arguments: tuple[*Arguments]) -> T | Exception:
            try:
                return run_isolated(
                    function, *arguments, bounds=self._bounds, interrupted=lambda: self.stopping or client_left
                )
            except Exception as error:  # a task group would wrap it
                return error

        async def check_in_turn() -> None:
            while not any(isinstance(answer, Exception) for answer in answers.values()):
                if (call := next(waiting, None)) is None:
                    return
                index, arguments = call
                answers[index] = await anyio.to_thread.run_sync(check, arguments, limiter=self.slots)

        async def watch_client(scope: anyio.CancelScope) -> None:
            nonlocal client_left
            while (await request.receive())["type"] != "http.disconnect":
                pass
            client_left = True
            scope.cancel()  # this ends the wait for a slot, and a running check is awaited to its end

        self._admitted += 1
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(watch_client, tasks.cancel_scope)
                async with anyio.create_task_group() as lanes:
                    for _ in range(int(self.slots.total_tokens) // 2):
                        lanes.start_soon(check_in_turn)
                tasks.cancel_scope.cancel()
        finally:
            self._admitted -= 1
        if client_left:
            raise ClientLeft
        return [answers[index] for index in sorted(answers)]
