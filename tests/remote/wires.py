"""Connections on loopback that a test can cut, so that they swallow all that is sent."""

import asyncio
import contextlib
import threading


class Wires:
    """Each wire joins two named ends. It passes a port's connections on to another port."""

    def __init__(self):
        self.cut_off = set()  # the names of the ends that can reach nobody
        self.edit = bytes  # is given each piece, and returns what to pass on
        self._loop, self._ending = asyncio.new_event_loop(), asyncio.Event()
        self._servers = []
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._ending.wait())
            for server in self._servers:
                server.close()

    def add(self, port, target, ends):
        async def pass_on(reader, writer):
            with contextlib.suppress(OSError), contextlib.closing(writer):
                while data := await reader.read(1 << 16):
                    while self.cut_off & ends:  # as TCP would, it delivers this late or never
                        await asyncio.sleep(0.05)
                    writer.write(self.edit(data))
                    await writer.drain()

        async def serve(reader, writer):
            with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target)
                await asyncio.gather(pass_on(reader, far_writer), pass_on(far_reader, writer))

        start = asyncio.start_server(serve, "127.0.0.1", port)
        self._servers.append(asyncio.run_coroutine_threadsafe(start, self._loop).result())

    def close(self):
        self._loop.call_soon_threadsafe(self._ending.set)
        self._thread.join()
