"""Stage 3, verify: whether a candidate is the target, and with what confidence."""
