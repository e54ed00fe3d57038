"""Real servers for tests and load tests to drive."""
