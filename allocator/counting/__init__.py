"""Attribution, stated in SQL, and the database that runs it."""
