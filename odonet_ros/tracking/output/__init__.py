"""Stage 7, output: an estimate as bearings, an overlay, messages and JSON."""
