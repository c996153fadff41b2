"""A command's plan, its context, and what each stage does, as plain functions that need no Prefect."""
