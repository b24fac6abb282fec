"""An HTTP proxy on this machine that holds every byte back, without limiting the bandwidth."""

import asyncio
import threading
from contextlib import suppress


def delaying_proxy(round_trip):
    """Start one, which lasts as long as this process, and return its address."""
    loop = asyncio.new_event_loop()

    async def carry(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**20):
                loop.call_later(round_trip / 2, writer.write, data)
        loop.call_later(round_trip, writer.close)

    async def tunnel(reader, writer):
        port = int((await reader.readuntil(b"\r\n\r\n")).split()[1].rpartition(b":")[2])
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
        except OSError:
            return writer.close()
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return await asyncio.gather(carry(reader, to_server), carry(from_server, writer))

    server = loop.run_until_complete(asyncio.start_server(tunnel, "127.0.0.1", 0, limit=2**22))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return "http://{}:{}".format(*server.sockets[0].getsockname())
