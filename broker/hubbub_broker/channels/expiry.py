"""Carries out retention on one channel, in an order that no crash can turn into a loss."""

from itertools import takewhile

from hubbub_broker.channels.channel import Channel
from hubbub_broker.files import reserve
from hubbub_broker.files.disk import Disk


def expire(disk: Disk, channel: Channel, now_ms: int) -> None:
    """Begin to delete the channel's expired segments. They go after the next fsync."""
    if not any(channel.retention) or not channel.log.segments:
        return
    channel.fit_segments()
    count = len(list(takewhile(lambda time: time <= now_ms, channel.expiry_times())))
    expired = channel.log.segments[:count]
    if not expired or not channel.save_ledger_upto(expired[-1].index.last_id):
        return
    if expired[-1] is channel.log.segments[-1]:
        channel.log.roll()  # a message that comes meanwhile must not go with it
    newest = expired[-1].index
    # Durable before anything is deleted: ids resume past it, and it explains the gap.
    upto = max(newest.last_id, channel.meta.get("expired_upto", 0))
    facts = {"expired_upto": upto, "expired_ts": newest.last_ts}

    def record() -> None:
        channel.keep_topic()
        channel.meta.update(facts)

    def delete() -> None:
        if channel.is_loaded:
            channel.log.drop(each for each in expired if each.index.last_id <= upto)

    reserve.write_even_if_full(disk, record)
    channel.is_settled = False
    disk.after_sync(delete)
