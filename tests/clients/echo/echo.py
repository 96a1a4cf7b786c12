"""echo.py server|client HOST PORT: the server echoes, and the client checks the echo of many lines."""
import asyncio
import sys


async def echo(reader, writer):
    while line := await reader.readline():
        writer.write(line)
        await writer.drain()
    writer.close()


async def main(role, host, port):
    if role == "server":
        await (await asyncio.start_server(echo, host, port)).serve_forever()
    reader, writer = await asyncio.open_connection(host, port)
    for number in range(2000):
        writer.write(b"%d\n" % number)
        assert await reader.readline() == b"%d\n" % number
    writer.write_eof()
    assert await reader.read() == b""


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
