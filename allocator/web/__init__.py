"""HTTP: routes, the fast lane and the dashboard."""
