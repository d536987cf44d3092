"""What the verbs are built on: a session with a broker, cursors, and reading a channel in order."""
