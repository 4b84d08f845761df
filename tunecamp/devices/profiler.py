"""The interface of a vendor's profiler, which counts the instructions that a call executes."""

from pathlib import Path
from typing import Protocol


class Profiler(Protocol):
    """A program that starts a worker, and counts within the range that the worker marks."""

    name: str

    def command(self, log: Path) -> list[str]:
        """Returns the words that go before the worker's command. Counts are written to `log`."""

    def counts(self, log: str) -> dict[str, int | None]:
        """Sums each count over all launches. The result is empty if nothing was counted."""

    def failed(self, output: str) -> bool:
        """Whether the output reports an error of the profiler itself.

        Raises MachineError if the error is one that has advice of its own.
        """

    def complaint(self, output: str) -> str:
        """Returns the line of the output that best explains why nothing was counted."""
