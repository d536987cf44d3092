"""The sockets by which clients reach the broker."""
