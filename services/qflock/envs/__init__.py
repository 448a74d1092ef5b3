"""Adapters that step many environments at once."""
