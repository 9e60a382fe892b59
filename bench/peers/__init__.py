"""Plain PyTorch versions of what Temper does, to be timed and compared beside it."""
