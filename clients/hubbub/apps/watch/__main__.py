"""The server's process. `control` starts it with the lock held and the socket listening."""

import asyncio
import logging
import os
import socket
import sys

import uvicorn

from hubbub.apps.watch.app import create_app
from hubbub.apps.watch.control import Address, read_address
from hubbub.apps.watch.stream import Streams
from hubbub.home import Home

_CHECK_SECONDS = 0.2


async def serve(home: Home, address: Address, listener: socket.socket) -> None:
    streams = Streams(home)
    config = uvicorn.Config(
        create_app(home, address.secret, streams),
        log_level="warning",
        access_log=False,  # every path holds the secret
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    print("ready", flush=True)
    while not (serving.done() or server.should_exit) and read_address(home) == address:
        await asyncio.sleep(_CHECK_SECONDS)
    server.should_exit = True
    streams.end()
    await serving


def main(home_path: str, descriptor: str) -> None:
    home = Home(home_path)
    os.chdir(home.path)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if (address := read_address(home)) is None:
        sys.exit("start it with `hubbub watch`")
    logging.info("serving port %d as pid %d", address.port, os.getpid())
    asyncio.run(serve(home, address, socket.socket(fileno=int(descriptor))))


if __name__ == "__main__":
    main(*sys.argv[1:])
