"""Finding why blocks differ, and repairing them. A fault is the blocks with one cause; a finding reports it.

hypotheses, reproduction       making a mistake in the original's block, and holding that against the converted block
search                         finding the mistake and its parameters, and the plain changes of scale that it must beat
edits/                         the smallest edit that makes a block agree, for what the catalogue lacks
causes/                        one file for each kind of evidence, with its sentences and its repair
diagnoser, neighbours          what each suspect block shows, alone or with its neighbours
grouping, faults               from those observations to faults
localise, differences          where a fault of unknown cause lies, and what differs there
repair, block_replacement      the converted network with its faults put right
rounding_cost                  what a float16 or int8 twin's rounding costs, and its remedies
describing, findings, contrast from a fault to what users read
result                         the result
"""
