"""What every method shares: the contract, the training loop and the registry."""
