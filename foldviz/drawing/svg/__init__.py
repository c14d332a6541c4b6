"""SVG drawing: a `scene` makes a `picture` of each state, which consists of `marks`; `export` writes it to a file."""
