"""Looking through the catalogue for the mistakes, and their parameters, that reproduce a converted block."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from foldviz.drift.diagnosis.rivals import RIVAL, RIVALS, is_open
from foldviz.drift.diagnosis.trial import Guess, Guesses, Trial, distance
from foldviz.graph import Array, Node
from foldviz.mistakes import CATALOGUE, Mistake
from foldviz.mistakes.arithmetic import CAFFE_FACTOR
from foldviz.mistakes.operators import RESIZE_MODES
from foldviz.mistakes.patch import Patch
from foldviz.mistakes.precision import NUMBER_TYPE_CAUSES, ROUNDINGS

Parameters = Mapping[str, Any]
Known = Sequence[tuple[Mistake, Parameters]]  # what other blocks have shown
EXPLAINS = 1 / 3  # of a block's error is left, at most, by a cause that is accepted
CERTAIN = 1e-3  # where so little of it is left, no other cause needs trying
CLEARLY = 0.7  # one residual is clearly the smaller below this share of the other
MOST_SITES = 6  # in a longer block, a mistake is tried in all its layers at once only
STEPS = 20

USUAL: dict[str, list[Parameters]] = {
    "wrong-epsilon": [{"epsilon": epsilon} for epsilon in (1e-3, 1e-5, 1e-6)],
    "moving-average-factor-ignored": [{"factor": factor} for factor in (CAFFE_FACTOR, 10.0, 0.1)],
    "input-channel-order": [{}, {"before_normalising": True}],
    "leaky-relu-slope": [{"slope": 0.01}],
    "resize-coordinate-mode": [{"mode": mode} for mode in RESIZE_MODES],
    "flatten-order": [{}, {"channels_last": False}],
}
FITTED = {
    "wrong-epsilon": "epsilon",
    "epsilon-outside-sqrt": "epsilon",
    "moving-average-factor-ignored": "factor",
    "leaky-relu-slope": "slope",
    "input-normalisation": "mean and std",
    RIVAL: "factor",
}


class Attempt(NamedTuple):
    residual: float
    guesses: Guesses
    fitted: bool = False

    @property
    def cause(self) -> str:
        return self.guesses[0].mistake.cause


def explain(trial: Trial, given: Guesses, known: Known) -> Guesses | None:
    """The mistakes that reproduce the block together with those `given`, or None if the catalogue has none that do."""
    error = trial.residual(given)
    if trial.fits(error):
        return ()
    repeats = [at_sites for mistake, parameters in known if (at_sites := _everywhere(trial, mistake, parameters))]
    repeats += [sum(repeats, ())] * (len(repeats) > 1)
    for guesses in repeats:
        if trial.fits_closely(residual := trial.residual(given + guesses)) and residual < CLEARLY * error:
            return guesses
    if not trial.size:  # a block that gives only zeros tells no cause from another
        return None
    bases = [(), *repeats]
    for base in bases:  # a block may have two faults: one that runs through the network, or that explains a part
        attempts = _attempts(trial, given + base, error)
        left = min(error, trial.residual(given + base))
        if best := next((a for a in attempts if trial.fits_closely(a.residual) and a.residual < EXPLAINS * left), None):
            return base + best.guesses if _is_singled_out(trial, given + base, best, attempts) else None
        if not base:
            bases += [attempt.guesses for attempt in attempts[:2] if attempt.residual < 0.9 * error]
    return None


def _is_singled_out(trial: Trial, given: Guesses, best: Attempt, attempts: Sequence[Attempt]) -> bool:
    """A fitted parameter can imitate another fault, so it has to beat all others. Without one, none may beat it."""
    others = [attempt for attempt in attempts if attempt.cause != best.cause]
    if best.fitted or best.residual >= CERTAIN * trial.residual(given):
        for rival in RIVALS:
            for site in (site for site in sites_in(trial, rival)[:MOST_SITES] if is_open(rival, site, trial.block)):
                start = (Guess(rival, site, {"factor": 1.0}),)
                others.append(_fit(trial, given, Attempt(trial.residual(given + start), start)))
    faint = trial.rounding / 10  # residuals this small differ by chance
    for other in others:
        if other.fitted and not best.fitted:
            if other.residual + faint < CLEARLY * best.residual:
                return False
        elif CLEARLY * other.residual < best.residual + faint and (
            best.fitted or not _alike(trial, given, best, other)
        ):
            return False
    return True


def _alike(trial: Trial, given: Guesses, one: Attempt, other: Attempt) -> bool:
    """Whether they are two names for the same change, so that both are true."""
    return distance(trial.predict(given + one.guesses), trial.predict(given + other.guesses)) <= CERTAIN * trial.error


def sites_in(trial: Trial, mistake: Mistake) -> list[Node]:
    """The places where the mistake would change this block."""
    anatomy, own = trial.anatomy, set(trial.block.nodes)
    sites = (node for node in anatomy.around(trial.block.nodes) if mistake.applies(anatomy, node))
    return [
        site
        for site in sites
        if not own.isdisjoint((*mistake.nodes(anatomy, site), *anatomy.first_layers.get(site.name, ())))
    ]


def _everywhere(trial: Trial, mistake: Mistake, parameters: Parameters) -> Guesses:
    return tuple(Guess(mistake, site, parameters) for site in sites_in(trial, mistake))


def _candidates(trial: Trial, given: Guesses) -> Iterator[tuple[Mistake, Sequence[Node]]]:
    made = {(guess.mistake, guess.site) for guess in given}
    # Weights that were rounded and then scaled by another fold lie on no grid.
    hides_grids = not trial.grids and trial.block.number_type.name == "float32"
    for mistake in CATALOGUE.values():
        if mistake.cause not in NUMBER_TYPE_CAUSES or (mistake.cause in ROUNDINGS and hides_grids):
            sites = [site for site in sites_in(trial, mistake) if (mistake, site) not in made]
            sizes = range(1, len(sites) + 1) if len(sites) <= 3 else [1] * (len(sites) <= MOST_SITES) + [len(sites)]
            yield from ((mistake, some) for size in sizes for some in combinations(sites, size))


def _attempts(trial: Trial, given: Guesses, error: float) -> list[Attempt]:
    """The best first. Parameters are fitted only if their usual values leave doubt."""

    def attempt(mistake: Mistake, sites: Sequence[Node], parameters: Parameters) -> Attempt:
        guesses = tuple(Guess(mistake, site, parameters) for site in sites)
        return Attempt(trial.residual(given + guesses), guesses)

    def is_certain(attempt: Attempt) -> bool:
        return attempt.residual < CERTAIN * error and trial.fits(attempt.residual)

    plain: list[Attempt] = []
    starts: list[Attempt] = []
    for mistake, sites in _candidates(trial, given):
        tried = []
        for parameters in _usual(trial, mistake, sites[0]):
            tried.append(attempt(mistake, sites, parameters))
            if is_certain(tried[-1]):
                return tried[-1:]
        plain.append(min(tried, key=lambda attempt: attempt.residual))
        if mistake.cause in FITTED:  # with many parameters, the nearest start may lie in a dead end
            starts += plain[-1:] + tried[:1] * (mistake.cause == "input-normalisation" and tried[0] is not plain[-1])
    fitted = []
    for start in sorted(starts, key=lambda attempt: attempt.residual):
        if start.residual < math.inf:
            fitted.append(_fit(trial, given, start))
            if is_certain(fitted[-1]):
                return fitted[-1:]
    # A free parameter or one more site always helps a little, so it has to help clearly.
    return sorted(plain + fitted, key=lambda a: a.residual * 1.2 ** (len(a.guesses) + a.fitted))


def _usual(trial: Trial, mistake: Mistake, site: Node) -> list[Parameters]:
    if mistake.cause == "input-normalisation":
        scale, shift = Patch(trial.anatomy).affine(trial.anatomy.input_norm(site))
        ones = np.ones(trial.anatomy.layer(site).kernel.inputs)
        mean, std = -shift / scale * ones, ones / scale
        pairs: list[tuple[Any, Any]] = [(mean, std), (0, 1), (0.5, 0.5), (127.5, 127.5), (115, 1)]
        pairs += [(mean, 1), (0, std), (mean, std * 255), (mean / 255, std / 255), (mean * 255, std * 255)]
        return [{"mean": mean * ones, "std": std * ones} for mean, std in pairs]
    usual = USUAL.get(mistake.cause, [{}])
    if mistake.cause == "resize-coordinate-mode":  # some modes agree on most sizes: name the one that is declared
        declared = [node.attrs.get("coordinate_transformation_mode") for node in trial.block.converted_nodes]
        return sorted(usual, key=lambda parameters: parameters["mode"] not in declared)
    return usual


def _fit(trial: Trial, given: Guesses, start: Attempt) -> Attempt:
    """Least squares, and then the shortest decimals that do as well."""

    def with_values(parameters: Parameters) -> Guesses:
        return tuple(guess._replace(parameters=parameters) for guess in start.guesses)

    point, decode = _coordinates(trial, start.guesses[0])
    with np.errstate(all="ignore"):
        parameters = decode(_least_squares(lambda point: trial.differences(given + with_values(decode(point))), point))
    if math.isclose(parameters.get("slope", 0), 1, rel_tol=0.02):  # that is no LeakyRelu at all
        return start
    best = trial.residual(given + with_values(parameters))
    for digits in range(1, 8) if trial.fits(best) else ():
        short = with_values(_shortened(parameters, digits))
        if trial.fits(residual := trial.residual(given + short)) and residual < 1.5 * best + trial.rounding / 20:
            return Attempt(residual, short, fitted=True)
    return Attempt(best, with_values(parameters), fitted=True)


def _coordinates(trial: Trial, guess: Guess) -> tuple[Array, Callable[[Array], Parameters]]:
    """Where the fit starts and what a point means, such that a step of 1 is large and the error is near linear."""
    name, values = FITTED[guess.mistake.cause], guess.parameters
    if name == "slope":
        return np.array([values[name]]), lambda point: {name: float(point[0])}
    if name != "mean and std":
        value = values.get(name) or Patch(trial.anatomy).epsilon(guess.site) or 1e-5
        return np.log([value]), lambda point: {name: float(np.exp(point[0]))}
    mean, std = values["mean"], values["std"]

    def decode(point: Array) -> Parameters:
        scale, shift = point.reshape(2, -1)  # of the start's normalised values
        return {"mean": mean - std * shift / scale, "std": std / scale}

    return np.repeat([1.0, 0.0], len(mean)), decode


def _least_squares(differences: Callable[[Array], Array | None], point: Array, nudge: float = 1e-2) -> Array:
    """Gauss-Newton steps, halved while they overshoot, until one gains next to nothing."""
    current = differences(point)
    for done in range(STEPS):
        nudged = [moved for unit in np.eye(len(point)) if (moved := differences(point + nudge * unit)) is not None]
        if current is None or len(nudged) < len(point):
            break
        slopes = ((np.array(nudged) - current) / nudge).astype(np.float64)
        step = np.linalg.lstsq(slopes @ slopes.T, -slopes @ current, rcond=1e-12)[0]
        step /= max(1, np.abs(step).max() / 4 ** (done + 1))
        before = np.linalg.norm(current)
        for share in (1, 1 / 2, 1 / 8):
            if (moved := differences(point + share * step)) is not None and np.linalg.norm(moved) < before:
                point, current = point + share * step, moved
                break
        if np.linalg.norm(current) > 0.99 * before:
            break
    return point


def _shortened(parameters: Parameters, digits: int) -> Parameters:
    largest = max(float(np.abs(value).max()) for value in parameters.values())
    decimals = digits - 1 - math.floor(math.log10(largest or 1))
    return {name: (np.round(value, decimals) + 0.0).tolist() for name, value in parameters.items()}
