"""Other libraries' models, as forests that predict what those libraries predict. docs/importing.md has the rules."""
