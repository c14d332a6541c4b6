"""How long one inference takes on each side."""

from statistics import median
from time import perf_counter
from typing import NamedTuple

from foldviz.drift.measuring.model_pair import ModelPair
from foldviz.progress import track

SECONDS, FEWEST, MOST = 1.0, 5, 200  # spent on the measurement, and the bounds on its rounds


class Latency(NamedTuple):
    """The median seconds per batch, with the runtime's own optimisations off: they would fold the original too."""

    original: float
    converted: float
    rounds: int

    @property
    def speedup(self) -> float:
        return self.original / self.converted

    def __repr__(self) -> str:
        return (
            f"{self.original * 1e3:.3g} ms original, {self.converted * 1e3:.3g} ms converted: {self.speedup:.2f}× "
            f"as fast (median of {self.rounds} runs)"
        )


def measure_latency(models: ModelPair, rounds: int | None = None) -> Latency:
    twin = models.twin.timed_runner(), models.twins.feeds[0]
    sides = (models.originals.backend.of(models.original.source).timed_runner(), models.feeds[0]), twin

    def one_round() -> list[float]:
        """The two take turns, so that whatever else the machine does slows both alike."""
        times = []
        for run, feeds in sides:
            start = perf_counter()
            run(feeds)
            times.append(perf_counter() - start)
        return times

    one_round()  # the first run allocates
    rounds = rounds or min(MOST, max(FEWEST, int(SECONDS / sum(one_round()))))
    these, those = zip(*(one_round() for _ in track(range(rounds), "Timing", rounds)), strict=True)
    return Latency(median(these), median(those), rounds)
