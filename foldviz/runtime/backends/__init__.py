"""Whatever gives activations: `backend` is the interface, and each other file implements it."""
