"""Looking through the catalogue for the mistakes, and their parameters, that reproduce a converted block."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from foldviz.diagnosis.differences import wrong_channels
from foldviz.diagnosis.hypotheses import Hypotheses, Hypothesis
from foldviz.diagnosis.reproduction import HypothesisTest, distance
from foldviz.drift import Block
from foldviz.graph import Array, Node
from foldviz.mistakes import CATALOGUE, Mistake
from foldviz.mistakes.block_index import BlockIndex
from foldviz.mistakes.mistake import Parameters, fit_positive
from foldviz.mistakes.patch import Patch
from foldviz.runtime.tolerances import CERTAIN, CLEARLY, MAX_RESIDUAL

Known = Sequence[tuple[Mistake, Parameters]]  # what other blocks have shown
MOST_SITES = 6  # in a longer block, a mistake is tried in all its layers at once only
FIT_STEPS = 20


class Attempt(NamedTuple):
    residual: float
    hypotheses: Hypotheses
    fitted: bool = False

    @property
    def cause(self) -> str:
        return self.hypotheses[0].mistake.cause


def explain(test: HypothesisTest, given: Hypotheses, known: Known) -> Hypotheses | None:
    """The mistakes that reproduce the block together with those `given`, or None if the catalogue has none that do."""
    error = test.residual(given)
    if test.fits(error):
        return ()
    repeats = [at_sites for mistake, parameters in known if (at_sites := _everywhere(test, mistake, parameters))]
    repeats += [sum(repeats, ())] * (len(repeats) > 1)
    for hypotheses in repeats:
        if test.fits_closely(residual := test.residual(given + hypotheses)) and residual < CLEARLY * error:
            return hypotheses
    if not test.size:  # a block that gives only zeros tells no cause from another
        return None
    bases = [(), *repeats]
    for base in bases:  # a block may have two faults: one that runs through the network, or that explains a part
        attempts = _attempts(test, given + base, error)
        left = min(error, test.residual(given + base))
        fitting = (a for a in attempts if test.fits_closely(a.residual) and a.residual < MAX_RESIDUAL * left)
        if best := next(fitting, None):
            return base + best.hypotheses if _is_singled_out(test, given + base, best, attempts) else None
        if not base:
            bases += [attempt.hypotheses for attempt in attempts[:2] if attempt.residual < 0.9 * error]
    return None


def _is_singled_out(test: HypothesisTest, given: Hypotheses, best: Attempt, attempts: Sequence[Attempt]) -> bool:
    """A fitted parameter can imitate another fault, so it has to beat all others. Without one, none may beat it."""
    others = [attempt for attempt in attempts if attempt.cause != best.cause]
    if best.fitted or best.residual >= CERTAIN * test.residual(given):
        for plain in ALTERNATIVES:
            for site in (site for site in sites_in(test, plain)[:MOST_SITES] if _is_open(plain, site, test.block)):
                start = (Hypothesis(plain, site, {"factor": 1.0}),)
                others.append(_fit(test, given, Attempt(test.residual(given + start), start)))
    negligible = test.rounding / 10  # residuals this small differ by chance
    for other in others:
        if other.fitted and not best.fitted:
            rival = other.residual + negligible < CLEARLY * best.residual
        else:
            close = CLEARLY * other.residual < best.residual + negligible
            rival = close and (best.fitted or not _alike(test, given, best, other))
        if rival:
            return False
    return True


def _alike(test: HypothesisTest, given: Hypotheses, one: Attempt, other: Attempt) -> bool:
    """Whether they are two names for the same change, so that both are true."""
    apart = distance(test.predict(given + one.hypotheses), test.predict(given + other.hypotheses))
    return apart <= CERTAIN * test.error


def sites_in(test: HypothesisTest, mistake: Mistake) -> list[Node]:
    """The places where the mistake would change this block."""
    index, own = test.block_index, set(test.block.nodes)
    sites = (node for node in index.around(test.block.nodes) if mistake.applies(index, node))
    return [s for s in sites if not own.isdisjoint((*mistake.nodes(index, s), *index.first_layers.get(s.name, ())))]


def _everywhere(test: HypothesisTest, mistake: Mistake, parameters: Parameters) -> Hypotheses:
    return tuple(Hypothesis(mistake, site, parameters) for site in sites_in(test, mistake))


def _candidates(test: HypothesisTest, given: Hypotheses) -> Iterator[tuple[Mistake, Sequence[Node]]]:
    made = {(hypothesis.mistake, hypothesis.site) for hypothesis in given}
    # Weights that were rounded and then scaled by another fold lie on no grid.
    hides_grids = not test.grids and test.block.number_type.name == "float32"
    for mistake in CATALOGUE.values():
        if hides_grids or not mistake.rounds_weights:
            sites = [site for site in sites_in(test, mistake) if (mistake, site) not in made]
            sizes = range(1, len(sites) + 1) if len(sites) <= 3 else [1] * (len(sites) <= MOST_SITES) + [len(sites)]
            yield from ((mistake, some) for size in sizes for some in combinations(sites, size))


def _attempts(test: HypothesisTest, given: Hypotheses, error: float) -> list[Attempt]:
    """The best first. Parameters are fitted only if their usual values leave doubt."""

    def attempt(mistake: Mistake, sites: Sequence[Node], parameters: Parameters) -> Attempt:
        hypotheses = tuple(Hypothesis(mistake, site, parameters) for site in sites)
        return Attempt(test.residual(given + hypotheses), hypotheses)

    def is_certain(attempt: Attempt) -> bool:
        return attempt.residual < CERTAIN * error and test.fits(attempt.residual)

    plain: list[Attempt] = []
    starts: list[Attempt] = []
    for mistake, sites in _candidates(test, given):
        tried = []
        for parameters in mistake.candidates(Patch(test.block_index), sites[0], test.block.converted_nodes):
            tried.append(attempt(mistake, sites, parameters))
            if is_certain(tried[-1]):
                return tried[-1:]
        plain += sorted(tried, key=lambda attempt: attempt.residual)[:1]
        if mistake.fit:  # with many parameters, the nearest start may lead to a local minimum
            starts += plain[-1:] + tried[:1] * (len(mistake.defaults) > 1 and tried[0] is not plain[-1])
    fitted = []
    for start in sorted(starts, key=lambda attempt: attempt.residual):
        if start.residual < math.inf:
            fitted.append(_fit(test, given, start))
            if is_certain(fitted[-1]):
                return fitted[-1:]
    # A free parameter or one more site always helps a little, so it has to help clearly.
    return sorted(plain + fitted, key=lambda a: a.residual * 1.2 ** (len(a.hypotheses) + a.fitted))


def _fit(test: HypothesisTest, given: Hypotheses, start: Attempt) -> Attempt:
    """Least squares, and then the shortest decimals that do as well."""

    def with_values(parameters: Parameters) -> Hypotheses:
        return tuple(hypothesis._replace(parameters=parameters) for hypothesis in start.hypotheses)

    mistake, site, values = start.hypotheses[0]
    assert mistake.fit is not None
    point, decode = mistake.fit.coordinates(Patch(test.block_index), site, values)
    with np.errstate(all="ignore"):
        parameters = decode(_least_squares(lambda point: test.differences(given + with_values(decode(point))), point))
    if not mistake.fit.admits(parameters):
        return start
    best = test.residual(given + with_values(parameters))
    for digits in range(1, 8) if test.fits(best) else ():
        short = with_values(_shortened(parameters, digits))
        if test.fits(residual := test.residual(given + short)) and residual < 1.5 * best + test.rounding / 20:
            return Attempt(residual, short, fitted=True)
    return Attempt(best, with_values(parameters), fitted=True)


def _shortened(parameters: Parameters, digits: int) -> Parameters:
    largest = max(float(np.abs(value).max()) for value in parameters.values())
    decimals = digits - 1 - math.floor(math.log10(largest or 1))
    return {name: (np.round(value, decimals) + 0.0).tolist() for name, value in parameters.items()}


def _least_squares(differences: Callable[[Array], Array | None], point: Array, nudge: float = 1e-2) -> Array:
    """Gauss-Newton steps, halved while they overshoot, until one gains next to nothing."""
    current = differences(point)
    for done in range(FIT_STEPS):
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


def _scale_weight(patch: Patch, node: Node, *, factor: float) -> None:
    patch.set_constant(node, 1, patch.values(node, 1) * factor)


def _scale_result(patch: Patch, node: Node, *, factor: float) -> None:
    layer = patch.blocks.layer(node)
    if norm := patch.blocks.norm_after(layer):
        scale, shift = patch.affine(norm)
        patch.set_affine(norm, scale * factor, shift * factor)
    else:
        _scale_weight(patch, node, factor=factor)
        patch.set_bias(layer, patch.bias(layer) * factor)


# Plain changes of scale, which are never named. A cause that fits no better than one of them is not singled out.
ALTERNATIVES = [
    Mistake("", "", "", "", BlockIndex.linear, make, fit=fit_positive("factor"))
    for make in (_scale_weight, _scale_result)
]


def _is_open(alternative: Mistake, layer: Node, block: Block) -> bool:
    """Whether the converted weights leave room for this alternative."""
    if alternative.make is not _scale_weight:
        return True
    pair = block.models.linear.get(layer.name)
    return pair is None or wrong_channels(block, pair) > 0
