"""What each command does, as a composition of stages."""
