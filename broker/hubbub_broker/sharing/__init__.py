"""Channels whose order is decided by a JetStream stream. Only the link process talks to NATS.

A send to such a channel is not staged. It waits in the channel's outbox, the link publishes it,
and it comes back among the stream's messages, which every broker copies in the same order.
"""
