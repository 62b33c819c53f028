"""The compute path's tuned kernels, and the choice among them."""
