"""Making names unique."""

from collections.abc import Callable


def fresh(wanted: str, is_taken: Callable[[str], bool]) -> str:
    """`wanted` if it is free, or else a free one of `wanted_2`, `wanted_3` and so on."""
    if not is_taken(wanted):
        return wanted
    # Doubling, then halving, keeps thousands of namesakes from taking quadratic time.
    taken, free = 1, 2
    while is_taken(f"{wanted}_{free}"):
        taken, free = free, free * 2
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (middle, free) if is_taken(f"{wanted}_{middle}") else (taken, middle)
    return f"{wanted}_{free}"


class Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self.taken: set[str] = {""}

    def claim(self, wanted: str) -> str:
        name = fresh(wanted, self.taken.__contains__)
        self.taken.add(name)
        return name
