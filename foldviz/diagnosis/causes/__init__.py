"""Each kind of evidence for a cause: how it is detected, what a finding says of it, and how it is repaired."""
