"""Stage 4, re-detect: the search for a lost target, and the confirmation of a candidate."""
