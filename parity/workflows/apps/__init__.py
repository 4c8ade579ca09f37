"""The user's own page, as it runs."""
