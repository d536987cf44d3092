"""The broker itself: requests, the commit path, and what it keeps in memory about its clients."""
