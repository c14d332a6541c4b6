"""Input data: arrays, files, pictures and random values, as batches that a network takes."""
