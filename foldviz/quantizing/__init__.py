"""Making a network survive 8 bits, and measuring what its rounding costs.

`folding/channel_groups.py` says which channels must share a factor.

calibration  a bounded sample of the inputs, and each channel's statistics on it
noise        the output error that a choice of factors gives, and the factors that make it least
saturation   where a gate stops changing
scaling      writing a group's factors into the graph, as a step
equalizing   `fv.equalize`
qdq          ONNX Runtime's quantiser
staged_run   running a network a few nodes at a time
rounding     choosing one layer's integer weights and its bias
refitting    doing that for each layer in turn
output_error the measure by which all choices are made
widening     which nodes stay in float
quantizer    `fv.quantize`
sensitivity  what each quantiser and rounded weight costs at the outputs
ranges       a layer's channel ranges on one grid, before and after
remedies     the ways to quantise again, each one tried
"""
