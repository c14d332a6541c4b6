"""The objects that users hold: `Network`, `Stepper` and `Comparison`, whose methods reach into the places below."""
