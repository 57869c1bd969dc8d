from typing import Protocol

from onnxfit.arrays import Arrays
from onnxfit.training.state import State


class Engine(Protocol):
    def train_step(self, batch: Arrays, learning_rate: float) -> float:
        """Update the state, and return the batch's loss from before the update."""

    def eval_step(self, batch: Arrays) -> Arrays:
        """The outputs of the program's evaluation graph, by name."""

    def read_state(self) -> State:
        """A copy, on the host."""

    def load_state(self, state: State) -> None: ...
