from foldviz.cli import main

raise SystemExit(main())
