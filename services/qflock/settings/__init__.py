"""Settings: their one declaration, how users write them, and their defaults."""
