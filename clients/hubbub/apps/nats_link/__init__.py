"""The link between a broker's shared channels and their JetStream streams.

It is a client in a process of its own, which the broker starts, so NATS stays out of the broker.
"""
