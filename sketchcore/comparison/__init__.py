"""How sketches differ: a test, Wasserstein distances, and where the change lies."""
