"""What a graph is: its description, the oracles that read it, and the one definition of a random draw."""
