"""From a sketch to a mixture, and from the mixture to a coreset."""
