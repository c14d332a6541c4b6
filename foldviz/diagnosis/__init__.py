"""Finding why blocks differ, and repairing them. A fault is the blocks with one cause; a finding reports it.

hypotheses, reproduction       making a mistake in the original's block, and holding that against the converted block
search                         finding the mistake and its parameters, and the plain changes of scale that it must beat
edits/                         the smallest edit that makes a block agree, for what the catalogue lacks
causes/                        one file for each kind of evidence, with its sentences and its repair
diagnoser, neighbours, faults  from suspect blocks to faults
localise, differences          where a fault of unknown cause lies, and what differs there
repair                         the converted network with its faults put right
result, findings, contrast     the result
"""
