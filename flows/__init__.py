"""Prefect flows: they only wire tasks together."""

from demur.core.process import import_slow, working_folder_last

# While Prefect loads a flow, the working folder is first on the import path, and a user's files would hide libraries.
with working_folder_last():
    import_slow("demur.flows.evaluate")
