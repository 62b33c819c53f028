"""From a graph, shapes and a target to a plan. It knows nothing of a device."""
