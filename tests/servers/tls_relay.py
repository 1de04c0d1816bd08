"""TLS in front of a local port, with FOLDER/server.crt: tls_relay.py PORT FOLDER."""

import asyncio
import ssl
import sys
from asyncio import StreamReader, StreamWriter
from pathlib import Path

PORT, FOLDER = int(sys.argv[1]), Path(sys.argv[2])


async def copy(reader: StreamReader, writer: StreamWriter) -> None:
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


async def relay(near_reader: StreamReader, near_writer: StreamWriter) -> None:
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", PORT)
    await asyncio.gather(copy(near_reader, far_writer), copy(far_reader, near_writer), return_exceptions=True)


async def main() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(FOLDER / "server.crt", FOLDER / "server.key")
    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    print(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]} {FOLDER}", flush=True)
    await asyncio.get_running_loop().run_in_executor(None, sys.stdin.read)


asyncio.run(main())
