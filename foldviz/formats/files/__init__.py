"""Finding a model's files, and telling from its content what a file is."""
