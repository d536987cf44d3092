"""Real NATS servers on loopback, alone or as a cluster."""

import asyncio
import json
import signal
import subprocess
import urllib.request

import nats

from tests.ports import port_chooser as port_chooser
from tests.programs import require
from tests.support import until


class Cluster:
    def __init__(self, folder, free_ports, size, extra_config="", jetstream="", wires=None):
        """`jetstream` is more settings for it, or None to leave it off.

        With `wires`, the servers reach each other only by those, and tell nobody of other ways.
        """
        self._program = require("nats-server")
        self._folder = folder
        self._ports = {f"n{number}": free_ports(3) for number in range(size)}
        self._processes = {}
        self._free_ports, self._wires = free_ports, wires
        hidden = f", no_advertise: true, advertise: '127.0.0.1:{free_ports(1)[0]}'" if wires else ""
        for name, (client, route, http) in self._ports.items():
            routes = f"routes: [{self._urls(name, 1)}]{hidden}"
            peers = f"cluster {{ name: hub, listen: 127.0.0.1:{route}, {routes} }}"
            storage = f'jetstream {{ store_dir: "{folder / name}"\n{jetstream} }}'
            (folder / f"{name}.conf").write_text(
                f"server_name: {name}\nlisten: 127.0.0.1:{client}\nhttp: 127.0.0.1:{http}\n"
                f"{'' if jetstream is None else storage}\n"
                f"{peers if size > 1 else ''}\n{extra_config}\n"
            )

    def _urls(self, end, kind):
        """How an end reaches the servers' ports for clients (0) or for routes (1)."""
        ports = {name: each[kind] for name, each in self._ports.items() if name != end}
        for name, target in ports.items() if self._wires else ():
            [ports[name]] = self._free_ports(1)
            self._wires.add(ports[name], target, {end, name})
        return ",".join(f"nats://127.0.0.1:{port}" for port in ports.values())

    def url_for(self, end):
        return self._urls(end, 0)

    @property
    def port(self):
        """Where the first server listens for clients."""
        return self._ports["n0"][0]

    @property
    def url(self):
        return ",".join(f"nats://127.0.0.1:{ports[0]}" for ports in self._ports.values())

    def start(self, *names):
        for name in names or self._ports:
            command = [self._program, "--config", self._folder / f"{name}.conf"]
            with open(self._folder / f"{name}.log", "ab") as log:
                self._processes[name] = subprocess.Popen(command, stderr=log)
        for name in names or self._ports:
            until(lambda name=name: self._ask(name, "healthz"), timeout=60)

    def _ask(self, name, page):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{self._ports[name][2]}/{page}") as answer:
                return json.load(answer)
        except OSError:
            return None

    def freeze(self, *names, signal_number=signal.SIGSTOP):
        for name in names or self._processes:
            self._processes[name].send_signal(signal_number)

    def thaw(self, name):
        self.freeze(name, signal_number=signal.SIGCONT)

    def kill(self, *names):
        for name in names or list(self._processes):
            with self._processes.pop(name) as process:
                process.kill()

    def stop(self, name):
        """End a server in good order, so that the others know at once."""
        with self._processes.pop(name) as process:
            process.send_signal(signal.SIGINT)

    def follower(self, stream):
        """A server that leads neither a stream nor the cluster."""
        leader = until(lambda: self._ask("n0", "jsz")["meta_cluster"].get("leader"))
        return min(self._ports.keys() - {leader, self.stream_info(stream).cluster.leader})

    def jetstream(self, action):
        """Return the result of `action(jetstream)`, a coroutine."""

        async def perform():
            async with await nats.connect(self.url.split(",")) as connection:
                return await action(connection.jetstream())

        return asyncio.run(perform())

    def stream_info(self, stream):
        return self.jetstream(lambda jetstream: jetstream.stream_info(stream))
