"""The learner: consumes the log in order, trains a method, and grants actors their steps."""
