"""The edits to try. Each function takes a `Pairing`, and yields the corrections that make its block agree."""
