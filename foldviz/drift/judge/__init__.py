"""Judging: from blocks, outputs and coverage to one verdict. The tolerances are in `runtime/tolerances.py`."""
