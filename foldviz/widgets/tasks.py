"""`Tasks`: actions that run in the background and end with a notice, such as opening or saving a file."""

from collections.abc import Callable
from concurrent.futures import Future

from foldviz.widgets.background import Worker, error_message


class Tasks(Worker):
    def __init__(self, changed: Callable[[bool], None], notify: Callable[[str, str], None]) -> None:
        super().__init__(changed)
        self._notify = notify

    def run(self, label: str, work: Callable[[], str | None]) -> None:
        """Show the sentence that `work` returns, if any, or its error."""

        def report(outcome: Future[str | None]) -> None:
            if outcome.cancelled():
                self._notify(f"{label} was stopped.", "warning")
            elif error := outcome.exception():
                self._notify(error_message(error), "bad")
            elif sentence := outcome.result():
                self._notify(sentence, "good")
            self.forget(keep=lambda key, _: key is not work)
            self._changed(True)

        self.start(work, label, work).add_done_callback(report)
