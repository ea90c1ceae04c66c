"""The one type of model that embeds nodes: its steps, their folding, its stored form, and its views."""
