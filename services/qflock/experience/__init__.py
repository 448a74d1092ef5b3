"""Observations as bytes, the chunk that carries them, and episodes rebuilt from chunks."""
