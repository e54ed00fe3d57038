"""HTTP below the application: limits, the fast lane and the relay."""
