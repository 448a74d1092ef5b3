"""The actor: steps environments ε-greedily and turns the steps into chunks."""
