"""Checks in a visitor's browser: served live, or exported as a static site."""
