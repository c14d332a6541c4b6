"""Diagnosis by the smallest edit: list what differs between a block's two sides, and try each difference.

form, fused                one side with the values of its tensors, and its fused operators spelt out
operations, recognition    its canonical form: operations with their settings, however they are spelt
pairing                    what differs between the two sides
rewriting, storing         making an edit, in the edited graph's own form and number type
trial                      running an edited side against the other, and the `Correction` that comes of it
candidates/, search        the edits to try, a file for each kind with its sentences, and their order
curves, orders             naming an activation by its curve, and a rearrangement by its order
"""
