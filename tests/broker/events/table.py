"""What the docs promise of each verb after each event. `scene.py` says what the channel holds.

To add a verb, add a `row`. An outcome is one of:

- an error's code
- a part of the result: a dict names only the keys that matter, and a function tests a value
- `SAME`, for the usual outcome
"""

from typing import Any, NamedTuple

from msgpack import packb

from tests.broker.events.scene import CHANNEL, LEASE, LINK, PERMIT, TERMS, TOKEN

SAME = object()
GONE, ARCHIVED, FULL = "not_found", "archived", "disk_full"


class Row(NamedTuple):
    arguments: dict[str, Any]
    usual: Any
    after: dict[str, Any]
    changes: bool
    repeats: dict[str, Any]
    is_grant: bool


ROWS: dict[str, Row] = {}


def row(verb, arguments, usual, close, reset, archive, retention, full, **more):
    """State a verb's outcome when undisturbed, after each of four events, and on a full disk.

    Words after the verb's name make a further row, for another use of it.

    Three promises hold for every verb, and need no cell: unloading and a restart change no
    outcome, a repeat gets the first outcome, and a caller who leaves gets all of a change or none.

    - `changes` says that the verb changes what the home holds.
    - `repeats` has, by event, the exceptions that the docs make for a repeat.
    - `is_grant` says that the change is undone if its reply reaches nobody.
    """
    after = {"close": close, "reset": reset, "archive": archive, "retention": retention}
    after |= {"nothing": SAME, "unloading": SAME, "restart": SAME, "full": full}
    after = {event: usual if cell is SAME else cell for event, cell in after.items()}
    options = {"changes": False, "repeats": {}, "is_grant": False} | more
    ROWS[verb] = Row(arguments, usual, after, **options)


def change(*cells, **more):
    row(*cells, changes=True, **more)


def unaffected(verb, arguments, usual, full=SAME, **more):
    """A row for a verb that does not concern the channel."""
    row(verb, arguments, usual, SAME, SAME, SAME, SAME, full, **more)


def some(value):
    return bool(value)


def begins_with(name):
    """A page of channels. How many it has depends on time."""
    return {"channels": lambda page: page[0]["name"] == name and "error" not in page[0]}


def lost(reason):
    return {"batches": b"", "losses": [[1, 6, reason]]}


C = {"channel": CHANNEL}
ADA = C | {"alias": "ada"}
KEY = {"key": b"key", "seq": 1}
GROUP = C | {"group": "g"}
JOB = GROUP | {"token": lambda scene: scene.job}
LOCK = ADA | {"names": ["held"], "token": lambda scene: scene.lock}
VALUE = C | {"name": "k"}
IF_OLD = VALUE | {"if_version": lambda scene: scene.version}
FAR = {"channel": "far"}
NO_CHANNELS = {"channels": lambda found: not found}
REMOVED = {"channels": {"c": {"events": [{"event": "removed", "id": 2}]}}}
READ = {"batches": some, "upto": 6}

# fmt: off
# Each row is the verb, its arguments and its usual outcome, and then:
#   close, reset, archive, retention, a full disk

# Messages
change("send", ADA | KEY | {"texts": ["new"]}, {"id": 7},
       SAME, SAME, ARCHIVED, SAME, FULL)
change("publish", ADA | KEY | {"texts": ["new"]}, {"stored": 1},
       SAME, SAME, ARCHIVED, SAME, FULL)
row("flush", ADA | {"key": b"first", "seq": 1}, {"stored": 1},
    SAME, SAME, SAME, SAME, SAME)
change("import", C | KEY | {"records": [[9, 1_700_000_000_000, "ada", "new", None]]}, {"head": 6},
       SAME, SAME, ARCHIVED, SAME, FULL)
row("pull", C | {"since": 0}, READ,
    lost("closed"), lost("reset"), SAME, lost("retention"), SAME)
row("history", C, READ,
    {"batches": b""}, {"batches": b""}, SAME, {"batches": b""}, SAME)
row("read", C | {"id": 2}, some,
    GONE, GONE, SAME, GONE, SAME)
change("commit", C | {"alias": "bo", "cursor": 3}, {"cursor": 3},
       SAME, SAME, SAME, SAME, SAME)
row("recall", C | {"upto": 5}, {"text": "so far"},
    GONE, None, SAME, SAME, SAME)
change("remember", C | {"upto": 3, "text": "later", "omitted": []}, None,
       SAME, SAME, SAME, SAME, FULL)

# Listening
row("attach", {"token": TOKEN, "channels": {"c": 0}}, {"channels": {"c": {"head": 6}}},
    SAME, SAME, SAME, SAME, SAME)
row("wait", {"channels": {"c": 0}, "alias": "cy"}, {"c": READ},
    {"c": lost("closed")}, {"c": lost("reset")}, SAME, {"c": lost("retention")}, SAME)
row("members", {"pattern": "*", "since": 0}, {"news": {"c": some}},
    {"since": lambda since: "c" not in since}, SAME, SAME, SAME, SAME)
row("unread", {"alias": "bo"}, {"channels": {"c": [1, 6]}},
    NO_CHANNELS, NO_CHANNELS, SAME, NO_CHANNELS, SAME)
row("news", {"alias": "bo"}, {"channels": {"c": {"upto": 6}}},
    NO_CHANNELS, NO_CHANNELS, SAME, NO_CHANNELS, SAME)
row("shown", C | {"alias": "bo", "ids": [5]}, None,
    GONE, SAME, SAME, SAME, SAME)
row("status", {"alias": "ada"}, {"channels": {"c": {"held": [{"id": 2}], "locks": some}}},
    REMOVED, REMOVED, SAME, SAME, SAME)
row("questions", C | {"alias": "bo"}, {"after": 0, "withdrawn": []},
    GONE, {"open": []}, SAME, SAME, SAME)
row("agents", {}, {"channels": {"c": {"jobs": [{"id": 2}], "locks": [{"alias": "ada"}]}}},
    NO_CHANNELS, NO_CHANNELS, SAME, SAME, SAME)
unaffected("check_in", {"alias": "bo", "folder": "/src"}, None)
row("closed", {"channels": ["c"], "alias": "bo"}, {"channels": {"c": [0, 0]}},
    {"channels": {"c": [1, 6]}}, {"channels": {"c": [0, 6]}}, SAME, SAME, SAME)
row("who", C, {"workers": ["ada"]},
    {"count": 0}, {"count": 0}, SAME, SAME, SAME)
row("occupied", {}, ["c"],
    [], [], SAME, SAME, SAME)
unaffected("abandon", {"ref": 9}, None)

# Questions
change("ask", ADA | KEY | {"text": "why?"}, {"id": 7},
       SAME, SAME, ARCHIVED, SAME, FULL,
       repeats={"close": {"id": 7, "created_at": 0},
                "retention": {"id": 7, "failed": {"reason": "expired"}}})
change("answer", C | KEY | {"alias": "cy", "extra": {"in_reply_to": 6}}, {"id": 7},
       GONE, GONE, ARCHIVED, GONE, FULL)
row("resume", ADA | {"id": 4}, {"reply": some},
    GONE, GONE, SAME, GONE, SAME)
row("gather", C | {"since": 4, "wanted": [[4, 1]]}, {"replies": some},
    GONE, {"replies": []}, SAME, {"replies": []}, SAME)
row("asked", C | {"alias": "cy"}, {"id": 6},
    None, None, SAME, None, SAME)

# Streams
STREAM = {"stream": "6-open"}
WAS_CLOSED = [None, "closed"]
row("open_stream", ADA | {"key": "new"}, {"stream": "6-new"},
    SAME, SAME, ARCHIVED, SAME, FULL)
row("piece", STREAM | {"alias": "ada", "offset": 2, "text": " far"}, 6,
    "aborted", SAME, SAME, SAME, SAME)
row("renew_streams", {"alias": "ada", "lengths": {"6-open": 2}}, {"ended": lambda x: not x},
    {"ended": {"6-open": WAS_CLOSED}}, SAME, SAME, SAME, SAME)
change("end_stream", ADA | KEY | STREAM | {"texts": ["so"]}, {"id": 7},
       "aborted", SAME, ARCHIVED, SAME, FULL)
change("stop_stream", C | STREAM, {"id": 7, "stopped": True},
       {"id": None, "stopped": False}, SAME, {"id": None}, SAME, {"id": None})
row("follow", C, {"pieces": [["6-open", "c", "ada", None, 0, "so", None, None]]},
    {"pieces": []}, SAME, SAME, SAME, SAME)
unaffected("pieces", {"follower": "unknown", "pages": 0}, "not_subscribed")

# Channels
change("open", C | KEY | {"topic": "plans", "max_turns": 50}, {"topic": "plans", "max_turns": 50},
       SAME, SAME, ARCHIVED, SAME, FULL)
row("describe", C, {"message_count": 6, "last_id": 6},
    GONE, {"message_count": 0, "last_id": 6}, SAME, {"message_count": 0, "last_id": 6}, SAME)
row("list", {}, begins_with("c"),
    begins_with("far"), SAME, SAME, SAME, SAME)
row("channel_stats", {}, begins_with("c"),
    begins_with("far"), SAME, SAME, SAME, SAME)
change("archive", C | KEY, {"archived": True},
       GONE, SAME, SAME, SAME, FULL)
change("close", C | KEY | {"force": True}, {"snapshot": some},
       GONE, SAME, SAME, SAME, FULL)
change("reset", C | KEY | {"force": True}, {"snapshot": some},
       GONE, SAME, ARCHIVED, SAME, FULL)

# Queues. A repeat never confirms a job or a lock that its caller no longer holds.
NO_JOB = {"caught_up": True}
change("claim", GROUP | KEY | {"alias": "bo", "lease": LEASE, "create": False},
       {"message": lambda job: job[0] == 3, "attempt": 1},
       "closed", NO_JOB, ARCHIVED, NO_JOB, FULL,
       repeats={"close": "closed", "reset": NO_JOB, "retention": NO_JOB}, is_grant=True)
change("unclaim", GROUP | {"key": b"claim", "seq": 1}, None,
       SAME, SAME, SAME, SAME, FULL)
change("finish", JOB | {"alias": "ada", "text": "result"}, {"id": 2, "reply": 7},
       GONE, "bad_token", ARCHIVED, SAME, FULL)
change("ack", JOB, {"id": 2},
       GONE, "bad_token", SAME, SAME, FULL)
change("nack", JOB | KEY, {"id": 2, "dead": False},
       GONE, "bad_token", SAME, SAME, FULL)
change("nack to fail", JOB | KEY | {"outcome": "failed", "error": "no"}, {"id": 2, "dead": True},
       GONE, "bad_token", SAME, SAME, FULL)
change("nack to release", JOB | KEY | {"outcome": "released"}, {"id": 2, "dead": False},
       GONE, "bad_token", SAME, SAME, FULL)
change("send a child in order",
       ADA | KEY | {"texts": ["new"],
                    "extras": [{"order_key": "k", "parent": {"channel": CHANNEL, "id": 2}}]},
       {"id": 7}, SAME, SAME, ARCHIVED, SAME, FULL)
change("cancel a tree", C | KEY | {"id": 3, "tree": True}, {"cancelled": True, "descendants": 0},
       GONE, GONE, ARCHIVED, GONE, FULL)
row("job", C | {"id": 2}, {"state": "held", "attempts": [{"worker": "ada"}]},
    GONE, GONE, SAME, SAME, SAME)
row("holds", {"jobs": lambda scene: [[CHANNEL, "g", scene.job]]}, {"jobs": [{"seconds": some}]},
    {"jobs": [{"cause": some}]}, {"jobs": [{"cause": some}]}, SAME, SAME, SAME)
row("lost", {"alias": "ada"}, {"jobs": []},
    {"jobs": [{"id": 2}]}, {"jobs": [{"id": 2}]}, SAME, SAME, SAME)
row("extend", JOB | {"lease": 2 * LEASE}, {"id": 2},
    GONE, "bad_token", SAME, SAME, FULL)
change("cancel", C | KEY | {"id": 3}, {"cancelled": True},
       GONE, GONE, ARCHIVED, GONE, FULL)
change("retry", GROUP | KEY, {"retried": [1]},
       GONE, GONE, ARCHIVED, {"retried": []}, FULL)
row("groups", C, {"counts": {"g": {"dead": 1, "held": 1}}},
    GONE, {"counts": lambda counts: not counts}, SAME, {"counts": {"g": {"held": 1}}}, SAME)
row("group", GROUP | {"limit": 9}, {"held": [{"id": 2}], "backoff": 0},
    GONE, {"held": [], "backoff": 0}, SAME, SAME, SAME)
row("restoring", C, "in_use",
    None, None, ARCHIVED, SAME, SAME)
change("restore_jobs", GROUP | KEY | {"upto": 3, "done_after": 0, "done_upto": 3, "jobs": []}, None,
       GONE, SAME, ARCHIVED, SAME, FULL)

# Locks and state
change("lock", ADA | KEY | {"names": ["free"], "lease": LEASE}, {"token": some},
       SAME, SAME, ARCHIVED, SAME, FULL,
       repeats={"close": {"token": some}, "reset": {"token": some}}, is_grant=True)
row("renew", LOCK | {"lease": 2 * LEASE}, {"lease_ends": some},
    "lease_lost", "lease_lost", SAME, SAME, FULL)
change("unlock", LOCK | KEY, {"unlocked": 1},
       {"unlocked": 0}, {"unlocked": 0}, SAME, SAME, FULL)
change("withdraw", ADA | {"key": b"lock", "seq": 1}, None,
       SAME, SAME, SAME, SAME, FULL)
row("locks", C, {"locks": [{"name": "held"}]},
    {"locks": []}, {"locks": []}, SAME, SAME, SAME)
change("put", IF_OLD | KEY | {"value": packb("new")}, {"version": some},
       "conflict", "conflict", ARCHIVED, SAME, FULL)
change("delete", VALUE | KEY, {"deleted": True},
       {"deleted": False}, {"deleted": False}, ARCHIVED, SAME, FULL)
change("add", C | KEY | {"name": "count", "amount": packb(2)}, {"value": packb(2)},
       SAME, SAME, ARCHIVED, SAME, FULL)
row("items", C, {"items": [["k", some, packb("old")]]},
    {"items": []}, {"items": []}, SAME, SAME, SAME)
row("get", VALUE, {"value": packb("old")},
    {"version": 0}, {"version": 0}, SAME, SAME, SAME)
row("keys", C, {"keys": ["k"]},
    {"keys": []}, {"keys": []}, SAME, SAME, SAME)

# Limits. They go with a close or a reset, and a repeat then stands for a new request.
ASKED = C | PERMIT | TERMS | {"permit": b"new", "lease": LEASE}
GRANTED, PAUSED = {"granted_at": some}, {"paused_until": some}
change("limit", ASKED, GRANTED,
       SAME, SAME, ARCHIVED, SAME, FULL,
       repeats={"close": GRANTED, "reset": GRANTED}, is_grant=True)
row("renew_permit", C | PERMIT | {"lease": 2 * LEASE}, {"lease_ends": some},
    "lease_lost", "lease_lost", SAME, SAME, FULL)
change("return_permit", C | PERMIT, None,
       SAME, SAME, SAME, SAME, FULL)
change("settle", C | PERMIT | {"estimate": 1, "cost": 0.5}, None,
       SAME, SAME, SAME, SAME, FULL)
change("pause", C | KEY | {"name": "model", "seconds": LEASE}, PAUSED,
       SAME, SAME, ARCHIVED, SAME, FULL)
row("limits", C, {"limits": [{"name": "model", "used": 1, "held": 1}]},
    {"limits": []}, {"limits": []}, SAME, SAME, SAME)
# fmt: on

# The broker, and other machines
unaffected("info", {}, {"protocol": 1})
unaffected("stats", {}, {"fsync_error": None})
unaffected("sync", {}, None)
unaffected("stop", {}, {"pid": some})
FRIEND = {"alias": "friend", "read": ["c"]}
unaffected("invite", KEY | FRIEND | {"public_key": "f" * 40}, FRIEND, FULL, changes=True)
unaffected("invitations", {}, [{"alias": "guest", "all": True}])
unaffected("revoke", KEY | {"alias": "guest"}, {"revoked": 1}, FULL, changes=True)
unaffected("share", FAR | KEY | {"link": None}, FAR, FULL, changes=True)
unaffected("shares", {"revision": 99}, {"links": {"far": LINK}})
unaffected("outbox", FAR, None)
unaffected("copy", FAR | {"lag": 0}, {"next": 1})
unaffected("snapshot", FAR, {"position": [0, 0, 0, 0]})
unaffected(
    "restore", FAR | {"sequence": 0, "last_id": 0, "expired_upto": 0, "batches": b""}, {"head": 0}
)

STILL_WAITS = object()
WAIT = {"timeout": 10}
OPEN = {"since": 6, "created_at": lambda scene: scene.created_at}

# What becomes of a request that is waiting when the event comes: close, reset, archive.
WAITING = {
    "wait": (
        WAIT | {"channels": {"c": 6}, "alias": "cy"},
        (lambda pages: "c" not in pages, STILL_WAITS, STILL_WAITS),
    ),
    "resume": (WAIT | ADA | OPEN | {"id": 6}, ("closed", STILL_WAITS, STILL_WAITS)),
    "gather": (WAIT | C | OPEN | {"wanted": [[6, 1]]}, ("closed", STILL_WAITS, STILL_WAITS)),
    "claim": (WAIT | GROUP | {"alias": "bo"}, ("closed", STILL_WAITS, ARCHIVED)),
    "lock": (
        WAIT | C | KEY | {"alias": "bo", "names": ["held"], "lease": LEASE},
        ("closed", {"token": some}, ARCHIVED),
    ),
    "limit": (WAIT | ASKED | {"concurrency": 1}, ("closed", GRANTED, ARCHIVED)),
    "get": (
        WAIT | VALUE | {"after_version": lambda scene: scene.version},
        ({"version": 0}, {"version": 0}, STILL_WAITS),
    ),
}
