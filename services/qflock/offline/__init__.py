"""Learning from logged experience, without an environment."""
