"""Placements: the same roles in one process, or spread over Ray actors and services."""
