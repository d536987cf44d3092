"""Channels: the store of all of them, and the state that each keeps beside its log."""
