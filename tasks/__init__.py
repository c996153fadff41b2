"""The five stages as cached Prefect tasks, thin over `demur.pipeline`."""
