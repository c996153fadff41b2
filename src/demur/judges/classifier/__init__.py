"""A transformers classifier as a judge of harm, and its training. Importing this package loads no torch."""
