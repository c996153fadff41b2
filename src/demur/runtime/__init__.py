"""Prefect and Dask as demur runs them: servers, executors, forms and alerts."""
