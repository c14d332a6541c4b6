"""The objects that users hold: `Network` and `Comparison`, with methods that reach into all the places below."""
