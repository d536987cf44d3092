"""Agents on other machines: the keys that admit them, and the sockets that they use."""
