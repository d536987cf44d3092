"""Measures Hubbub beside Redis Streams, NATS JetStream and a bare socket: `python -m bench`."""
