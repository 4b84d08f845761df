"""A command of the toy adapter's own."""


def toy_version() -> None:
    """Print the version of the toy library."""
    print("Toybox 1.0")


COMMANDS = [toy_version]
