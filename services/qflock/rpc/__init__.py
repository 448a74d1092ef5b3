"""gRPC servers and channels, set up the same way for every service."""
