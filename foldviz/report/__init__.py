"""Results as HTML: two pages that work offline, and the parts that the explorer shows too.

comparison_page, steps_page   the report of a comparison, and a folding to step through; `page` is their frame
sections, rankings, steps     a comparison's findings, its tables of layers and channels, and a step's arithmetic
rounding                      what int8 or float16 costs, and the remedies
figures, plots.js             the plots, and their readout in the browser
markup                        HTML in which every name stays text
"""

from foldviz.report.comparison_page import save_html
from foldviz.report.steps_page import save_steps

__all__ = ["save_html", "save_steps"]
