"""Asserting in your own tests that a converted model matches its original."""

from typing import Any

from foldviz.api.comparison import Comparison, compare


def assert_equivalent(original: Any, converted: Any, inputs: Any = None, **options: Any) -> Comparison:
    """Fail, with the findings as the message, unless the two networks differ by rounding only.

    The arguments are those of `fv.compare`, whose result is returned.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    result = compare(original, converted, inputs, **options)
    if not result.verdict.same:
        raise AssertionError(repr(result))
    return result
