"""The programs that are built on the library, which never imports them.

`cli` may import any of the others. `doctor`, `mcp`, `nats_link`, `pipeline` and `watch` do not
import one another. `hooks` and `output_limit` are below them all.
"""
