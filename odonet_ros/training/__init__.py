"""Training `odonet-s`, distilling `odonet-n` and training CARE's features. Requires torch."""
