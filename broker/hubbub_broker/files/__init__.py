"""Files that survive crashes. Nothing here knows about channels or messages."""
