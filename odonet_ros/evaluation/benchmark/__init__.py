"""Speed benchmarks of the tracker and its peers, through each interface."""
