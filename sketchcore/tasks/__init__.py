"""Tasks: each file holds one task's options, fit, loss and Wasserstein constant."""
