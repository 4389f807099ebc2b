"""Stage 2, localise: candidate boxes in a search region, from ODONet or from correlation."""
