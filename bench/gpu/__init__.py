"""One run on a real GPU: checks of the results, and times beside the peers'."""
