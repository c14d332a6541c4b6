"""A comparison as HTML: the one-file report, and the sections that the explorer shows too."""

from foldviz.report.page import save_html

__all__ = ["save_html"]
