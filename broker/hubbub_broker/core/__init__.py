"""The broker itself: requests, the write path, and what it keeps in memory about its clients."""
