"""What the broker and its clients must agree on. `docs/protocol.md` describes it in prose.

A request is `[PROTOCOL, ref, verb, {arguments}]` and its reply is `[ref, error, result]`, each one
msgpack frame. A fan-out frame is a topic followed by stored batches, or by the newest id alone.
"""

PROTOCOL = 1

MAX_MESSAGE_BYTES = 8 << 20
MAX_BATCH_BYTES = 16 << 20
MAX_SHARED_BYTES = 15 << 20  # a batch of a shared channel comes back inside another request
MAX_BATCH_MESSAGES = 100_000
MAX_VALUES = 2_000_000  # of msgpack, in one request
MAX_DATA_DEPTH = 64
MAX_NAME_LENGTH = 64
MAX_TOPIC_LENGTH = 16_000  # a topic stays in memory, and is part of many replies
MAX_ADDRESSEES = 256
MAX_KEY_LENGTH = 256
MAX_ID = (1 << 53) - 1  # ids pass through JSON, where larger integers lose digits

# How long a channel remembers a send key. Automatic retries stop long before.
KEY_WINDOW_SECONDS = 3600

CHANNEL_TOPIC = b"m"
PRESENCE_TOPIC = b"p"


def channel_topic(channel: str) -> bytes:
    # ZeroMQ matches by prefix, so a topic ends with a byte that no name contains.
    return CHANNEL_TOPIC + channel.encode() + b"\0"


def presence_topic(token: str) -> bytes:
    return PRESENCE_TOPIC + token.encode() + b"\0"
