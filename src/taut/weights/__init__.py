"""How weights are laid out and coded."""
