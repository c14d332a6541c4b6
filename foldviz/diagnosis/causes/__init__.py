"""Detectors of causes, each with its sentences and its repair. Converters' mistakes are in `mistakes/`."""
