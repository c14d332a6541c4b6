"""The thresholds for rounding and for accepting a cause, each with its reason. `drift/` and `diagnosis/` apply them."""

import math
from typing import NamedTuple

ACCUMULATION = 30  # the rounding of a whole network is at most so many times that of one block


class NumberType(NamedTuple):
    name: str
    floor: float  # a block whose own error is below this is never suspect: a few roundings in a row can cause it
    collapse_limit: float  # no use of this type can accept a larger output error, whatever its cause
    step: int = 1  # in steps of float32, for a twin whose own rounding cannot be measured

    @property
    def accumulated(self) -> float:
        """An error below this may be the rounding of many blocks, added up."""
        return ACCUMULATION * self.floor

    @property
    def is_coarse(self) -> bool:
        """Whether its rounding can cost accuracy."""
        return self.floor > FLOAT32.floor


INT8 = NumberType("int8", 2e-3, 0.25, 2**19)  # its grid spans the largest value, which is several times a typical one
FLOAT16 = NumberType("float16", 1e-3, 0.05, 2**13)
TF32 = FLOAT16._replace(name="tf32")  # which no file declares
BFLOAT16 = NumberType("bfloat16", 8e-3, 0.15, 2**16)
FLOAT32 = NumberType("float32", 3e-6, 0.01)
TYPES = (INT8, BFLOAT16, FLOAT16, FLOAT32, NumberType("float64", 1e-14, 1e-6))  # coarse first

# The expected rounding error, which is measured by moving values one step of their grid.
STEPS_PER_ERROR = math.sqrt(12)  # a rounding error is uniform within a step, so its size is 1/√12 of one
PERTURBATIONS = 3  # one measurement on a few values may come out near zero by chance
# Runtimes approximate these operators to within a step of 1, however small the result.
SATURATING, SATURATED_STEP = frozenset(("Sigmoid", "Tanh", "Erf", "Softplus", "HardSigmoid")), 2**-23

# Blocks
MARGIN = 6  # times the expected error: that is an average, and another order of summing costs several times as much
GRID_MARGIN = 2.5  # times what moving rounded weights by half a step does, which already is their worst case
MAX_RESIDUAL = 1 / 3  # a cause must remove two thirds of a block's error, besides leaving only rounding
GROWTH = 3  # inherited rounding error grows by less than this factor across a correct block, as a rule
EIGHT_BITS = 2**-6  # the relative error of a bell-shaped weight that has one 8-bit scale
FACTOR_ROUNDING = 5e-7  # a fold in float32 rounds each channel's factor a handful of times
PARAMETER_CHANGE = 1e-4  # a factor this near 1 is listed as unchanged, and a bias this near the exact one as right
WEIGHT_MARGIN, WEIGHT_FLOOR = 10, 1e-5  # a filter is wrong beyond both so many roundings and this relative error
EQUALISED_DRIFT = 0.02  # equalising moves some tensor and some weight by more than this
EQUALISED_MISFIT = 0.75  # factors count if they leave at most this share of the weights' squared differences
REFITTED = 1.5  # times the inherited error: how far a layer that was fitted to make up for it may be off

# Causes
CERTAIN = 1e-3  # once a cause leaves so small a share of the error, no other needs trying
CLEARLY = 0.7  # one residual is clearly the smaller below this share of the other
GROUP_RESIDUAL = 0.1  # an edit must remove nine tenths of the error of a wrong group of small values
SHARED_RESIDUAL = 0.25  # removing a shared quantiser must remove three quarters of that group's error
INNER_RESIDUAL = 0.1  # a tensor inside a block is right if it has no more than this share of the block's error
PATTERN_RESIDUAL = 1e-3  # a pattern describes an error if it leaves no more than this share of its square
CURVE_STEPS = 20  # a spelt-out activation is within so many steps of its number type from the exact function
HEAVY_CLIPPING = 8  # clipping is a fault of its own if it costs so many times the quantiser's rounding,
NARROW_RANGE = 2 / 3  # and the quantiser covers under this share of the values' range

# A device runtime's result against foldviz's own reading of that layer, on the same inputs. A quantised one may be a
# step off besides.
KERNEL = FLOAT32.accumulated  # kernels for phones approximate exp and erf, and sum in an order of their own
DYNAMIC_KERNEL = 0.03  # one that quantises its input as it runs may choose its ranges by rows

# Whole networks
BAND = 3  # times the typical rounding error from the input on: the top of the band that plots show
BAND_MARGIN = 3  # times that band, for outputs to count as agreeing, since the band comes from one batch
GROSS = 100  # times its limit, for a block's error to count as cancelled: a smaller one may merely not show
NEAR_ZERO, NEAR_ZERO_COARSE = 0.02, 0.1  # the share of values that lie so near zero that rounding dominates them
WIPED_OUT = 0.7  # the error of a single channel of which little is left; in int8, weak ones are noisy by nature
UNSTABLE = 0.1  # where the original's own rounding causes this share of a group's error, its true value is zero

# A PyTorch export against its module. They have no blocks in common, so their outputs are judged value by value.
EXPORT_TOLERANCE = 1e-4  # of a value's scale: about the accumulated rounding of float32
EXPORT_MARGIN = 4  # times what enlarged rounding errors do to the module
UNDERFLOW = 1e-35  # runtimes round to 0 a little above the smallest float32
