"""Features x(s), or x(s, a), for the methods that do not learn their own."""
