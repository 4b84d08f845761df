"""The interface through which long-running work reports its progress."""


class Progress:
    """Receives reports and ignores them. The command line's subclasses draw bars or print lines."""

    def begin(self, title: str, total: int) -> None:
        """Starts a step that has `total` units of work, and ends the previous step."""

    def advance(self) -> None:
        """Reports that one unit of the current step is done."""

    def note(self, text: str) -> None:
        """Tells the user of something that happened."""
