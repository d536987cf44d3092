"""Carries out retention on one channel, in an order that no crash can turn into a loss."""

from hubbub_broker.channels.channel import Channel
from hubbub_broker.files import reserve
from hubbub_broker.files.disk import Disk


def expire(disk: Disk, channel: Channel, now_ms: int) -> None:
    """Begin to delete the channel's expired segments. They go after the next fsync."""
    if not any(channel.retention) or not channel.log.segments:
        return
    channel.fit_segments()
    expired = []
    for segment, expires_at in zip(channel.log.segments, channel.expiry_times(), strict=True):
        if expires_at > now_ms:
            break
        expired.append(segment)
    if not expired or not channel.checkpoints.save_upto(expired[-1].index.last_id):
        return
    if expired[-1] is channel.log.segments[-1]:
        channel.log.roll()  # so that a message sent before the deletion is not deleted too
    newest = expired[-1].index
    # This id is durable before anything is deleted. New ids start past it, and it explains the gap.
    upto = max(newest.last_id, channel.meta.expired_upto)

    def record() -> None:
        channel.checkpoints.save_topic()
        channel.meta.update(expired_upto=upto, expired_ts=newest.last_ts)

    def delete() -> None:
        if channel.is_loaded:
            channel.log.drop(each for each in expired if each.index.last_id <= upto)

    reserve.write_even_if_full(disk, record)
    channel.is_settled = False
    disk.after_sync(delete)
