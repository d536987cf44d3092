"""The agents of `hubbub demo`, one to a process. They count primes, using only the public API."""

import sys
from itertools import islice
from math import isqrt

import hubbub

CHANNEL = "primes"
SUPERVISOR = "ada"
WORKERS = ("tycho", "bashō")
_SHARE = 25_000
_ROUNDS = 2


def supervise(hub: hubbub.Client) -> None:
    end = _SHARE * len(WORKERS) * _ROUNDS
    starts = iter(range(0, end, _SHARE))
    total = 0
    hub.open(CHANNEL, topic=f"How many primes are there below {end:,}?")
    with hub.subscribe(CHANNEL, since=0) as messages:
        list(islice(messages, len(WORKERS)))  # each worker says hello
        for _ in range(_ROUNDS):
            for worker, start in zip(WORKERS, starts, strict=False):
                text = f"Please take {start:,} to {start + _SHARE:,}."
                hub.send(CHANNEL, text, to=worker, data=[start, start + _SHARE])
            total += sum(answer.data for answer in islice(messages, len(WORKERS)))
            sys.stdin.read()  # waits until the demo has killed the broker and closed stdin
    hub.done(CHANNEL, f"That makes {total:,} primes below {end:,}. Thank you both.")


def work(hub: hubbub.Client, name: str) -> None:
    with hub.subscribe(CHANNEL, since=0) as messages:
        for message in messages:
            if message.kind == "topic":
                hub.send(CHANNEL, "Ready for work.")
            elif name in message.to:
                count = sum(map(_is_prime, range(*message.data)))
                hub.send(CHANNEL, f"I count {count:,}.", in_reply_to=message.id, data=count)
            elif message.done:
                return


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % divisor for divisor in range(2, isqrt(number) + 1))


if __name__ == "__main__":
    home, alias = sys.argv[1:]
    with hubbub.connect(alias, home=home) as client:
        if alias == SUPERVISOR:
            supervise(client)
        else:
            work(client, alias)
