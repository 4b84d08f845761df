"""The keys of a table: those of its entries, which each hold one config, and of its metadata."""

from typing import NamedTuple

NEAREST = "M"
PINS_ONLY = "pins_only"
ROUTE_FLAG = "route_exact_only"
TRITON_VERSION = "triton_version"


class EntryId(NamedTuple):
    """The place of one config in a table.

    A pin, which serves one shape, is `("shapes", "N=1,...")`. A bucket, which serves a range of M,
    is `("M_LEQ_64", None)`, and the default is `("any", None)`. An entry of a nearest-M table is
    `("M", "64")`.
    """

    section: str
    key: str | None = None

    def __str__(self) -> str:
        return self.section if self.key is None else f"{self.section}[{self.key}]"


ANY = EntryId("any")


def pin_section(variant: str | None) -> str:
    """The section that holds the pins of a variant, such as a dtype or a layout, or of none."""
    return f"shapes_{variant}" if variant else "shapes"


def holds_pins(section: str) -> bool:
    """Whether `section` is `shapes` or a `shapes_<variant>`."""
    return section == "shapes" or section.startswith("shapes_")


def is_number(key: str) -> bool:
    """Whether `key` is a whole number, as the keys of a nearest-M table are."""
    return key.isascii() and key.isdecimal() and len(key) <= 18
