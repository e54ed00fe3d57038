"""The fault run: real traffic, a fault, then the store held against what the clients were told."""
