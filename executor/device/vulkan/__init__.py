"""The compute path through Vulkan: the same plans and sources, replayed from recorded command buffers."""
