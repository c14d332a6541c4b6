"""The objects that users hold: `Network`, `Stepper` and `Comparison`, and the functions that make them."""
