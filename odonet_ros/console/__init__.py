"""The web console, in which an operator monitors the tracker and selects its target."""
