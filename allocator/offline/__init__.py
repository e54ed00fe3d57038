"""`analyze` and `evaluate`, on users' files. None of it needs Redis."""
