"""The replay service: an ordered log of chunks for each run, behind gRPC."""
