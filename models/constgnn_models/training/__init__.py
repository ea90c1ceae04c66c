"""Training GraphSAGE through the oracles. Nothing is imported here, since `--help` reads `recipe`."""
