"""The fragment path's tuned kernels, and the choice among them."""
