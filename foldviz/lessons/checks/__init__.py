"""The checks of the lessons' exercises, one module per notebook. Each works out its answer when it is called."""
