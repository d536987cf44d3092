"""The verbs. Each is written once, as steps, and every front (blocking, asyncio, apps) runs those.

A verb takes a `Session` first. Calling it does nothing: it checks its arguments, and makes its
requests, only once its steps are run.
"""
