"""CARE (Wang et al., 2020): a ridge regressor that verifies ODONet's candidates."""
