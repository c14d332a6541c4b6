"""`python -m foldviz`."""

from foldviz.cli import main

raise SystemExit(main())
