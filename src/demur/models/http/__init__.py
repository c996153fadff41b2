"""Any HTTP API that takes and gives JSON."""
