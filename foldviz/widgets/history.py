"""`History`: the states of a stepper that Undo returns to."""

from collections import deque

from foldviz.folding import Stepper
from foldviz.folding.timeline import Bookmark

LENGTH = 200


class History:
    def __init__(self) -> None:
        self.present: Bookmark | None = None
        self.past: deque[Bookmark] = deque(maxlen=LENGTH)
        self._drag: float | None = None

    def record(self, stepper: Stepper, drag: float | None = None) -> None:
        """Note a move, if there was one. All the moves of one `drag` of the slider count as one."""
        if is_at(stepper, self.present):
            return
        if self.present and (drag is None or drag != self._drag):
            self.past.append(self.present)
        self.present, self._drag = stepper.bookmark(), drag
        if self.past and is_at(stepper, self.past[-1]):  # the drag is back where it began
            self.past.pop()
            self._drag = None

    def undo(self, stepper: Stepper) -> None:
        self.record(stepper)
        if self.past:
            self.present, self._drag = self.past.pop(), None
            stepper.restore(self.present)


def is_at(stepper: Stepper, bookmark: Bookmark | None) -> bool:
    return bookmark is not None and (stepper.target, stepper.taken) == (bookmark.target, bookmark.taken)
