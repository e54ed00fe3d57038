"""Pure statistics, shared by the live report, `analyze` and `simulate`."""
