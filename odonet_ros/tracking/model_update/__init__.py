"""Stage 6, update the model: what is learnt about the target, and from which frames."""
