"""Moving a map `scale * x + shift` into the layers around it.

`maps` reads it from nodes. `sweep` carries it through the operators in `passing`, until `absorbing` puts it into a
layer that `linear` and `quantised` describe. `cancellation` and `integer_layers` refuse results that would be
inaccurate. `folds` joins all this for the rules, and `worked_examples` writes it out with numbers.
"""
