"""Keeps a session's plans, and replays them on a device."""
