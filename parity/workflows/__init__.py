"""The jobs that are built on the checker, grouped by what they are for."""
