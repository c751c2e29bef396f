"""Small experiments on generated data that show how the trainer works, by running it."""
