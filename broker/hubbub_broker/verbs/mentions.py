"""Corrects a new message's mentions, using the aliases that its channel knows."""

from hubbub.wire.fields import Extras
from hubbub.wire.mentions import count_signs, find_mentions
from hubbub.wire.names import alias_key
from hubbub_broker.channels.channel import Channel

# So that no request takes long, a batch gets the search of about this many characters. Past that,
# its messages keep the mentions that the client found.
_MOST_CHARACTERS = 300_000
_CHARACTERS_PER_SIGN = 1000


def resolve_mentions(channel: Channel, texts: list[str], extras: Extras) -> None:
    """Change `extras` in place. A map that is left empty becomes None."""
    senders, allowance = channel.ledger.senders, _MOST_CHARACTERS
    for index, extra in enumerate(extras or ()):
        if extra is None:
            continue
        text = texts[index]
        if (signs := count_signs(text)) and allowance > 0 and extra.get("kind") != "topic":
            readers = channel.cursors.journal.values
            found = map(alias_key, extra.get("mentions", ()))
            is_settled = signs == sum(key in senders or key in readers for key in found)
            # Even a known `Mary` may be only the start of a known `Mary Ann`.
            allowance -= len(senders) + len(readers)
            if not is_settled or " " in "".join(senders) or " " in "".join(readers):
                allowance -= len(text) + signs * _CHARACTERS_PER_SIGN
                if allowance > 0 and (names := find_mentions(text, channel.knows)):
                    extra["mentions"] = names
        if extras and not extra:
            extras[index] = None
