"""What a run can be turned into, for other tools."""
