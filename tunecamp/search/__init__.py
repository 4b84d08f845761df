"""The search for each entry's best config: the space, the strategies and the finals."""
