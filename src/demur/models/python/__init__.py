"""The team's own Python function as a model."""
