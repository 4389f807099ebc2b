"""Stage 1, predict: where the target should be, from the camera's motion and its own."""
