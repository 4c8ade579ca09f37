"""Comparing tensors, and deciding a status from facts. Needs numpy alone, so it also runs under Pyodide."""
