from typing import Protocol, SupportsFloat

from onnxfit.core.arrays import Arrays
from onnxfit.engines.state import State


class Engine(Protocol):
    def train_step(self, batch: Arrays, learning_rate: float) -> SupportsFloat:
        """Update the state, and return the batch's loss from before the update.

        The step may still be running. `float()` waits for it, and costs nothing once the next step has been started.
        """

    def eval_step(self, batch: Arrays) -> Arrays:
        """The outputs of the program's evaluation graph, by name."""

    def read_state(self) -> State:
        """A copy, on the host."""

    def load_state(self, state: State) -> None: ...
