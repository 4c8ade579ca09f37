"""Frozen records that every other layer shares, their JSON form, and errors."""
