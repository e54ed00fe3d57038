"""What is kept in Redis, and the way there."""
