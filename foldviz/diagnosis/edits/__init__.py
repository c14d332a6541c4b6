"""Diagnosis by the smallest edit: list what differs between a block's two sides, and try each difference.

form, operations, fused   a side in canonical form: operations with their settings, however they are spelt
rewriting, storing        making an edit, in the edited graph's own form and number type
trial                     running an edited side against the other, and the `Correction` that comes of it
candidates/               the edits to try, a file for each kind, with their sentences
search                    the order in which they are tried
curves, orders            naming an activation by its curve, and a rearrangement by its order
"""
