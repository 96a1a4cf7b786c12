"""The client of the nginx in preloaded.sh, whose /pid names the worker that answers.

    ask_nginx.py HOST PORT short COUNT | workers COUNT | reload MASTER_PID BLOB
"""
import os
import signal
import socket
import sys
import time

ADDRESS = (sys.argv[1], int(sys.argv[2]))


def counter(path):
    with open(path) as file:
        return int(file.read())


def rdma_packets():
    return counter("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts")


def tcp_packets():
    return counter("/sys/class/net/lo/statistics/tx_packets")


def patiently(what):
    end = time.monotonic() + 60
    while time.monotonic() < end:
        yield
    sys.exit(f"never came true: {what}")


class Connection:
    def __init__(self):
        self.socket = socket.socket()
        self.socket.connect(ADDRESS)
        self.input = self.socket.makefile("rb")

    def get(self, path, connection="keep-alive"):
        """Returns the length of the body, which is left unread."""
        self.socket.sendall(f"GET {path} HTTP/1.1\r\nHost: a\r\nConnection: {connection}\r\n\r\n".encode())
        status = self.input.readline()
        assert status == b"HTTP/1.1 200 OK\r\n", status
        headers = dict(line.split(b": ", 1) for line in iter(self.input.readline, b"\r\n"))
        return int(headers[b"Content-Length"])

    def worker(self, connection="keep-alive"):
        return int(self.input.read(self.get("/pid", connection)))


def short_request():
    connection = Connection()
    worker = connection.worker("close")
    assert connection.input.read() == b""
    return worker


def until_on_rdma(what, step):
    """Repeats the step until the device, and not TCP, has carried one."""
    for _ in patiently(f"RDMA carries {what}"):
        rdma, tcp = rdma_packets(), tcp_packets()
        step()
        if rdma_packets() - rdma >= 100 and tcp_packets() == tcp:
            return


def short(count):
    for _ in range(int(count)):
        short_request()


def workers(count):
    connections = {}
    for _ in patiently(f"{count} workers answer"):
        connection = Connection()
        connections.setdefault(connection.worker(), connection)
        if len(connections) == int(count):
            break
    for worker, connection in connections.items():
        def requests():
            assert all(connection.worker() == worker for _ in range(100))
        until_on_rdma(f"the connection to worker {worker}", requests)


def reload(master, blob):
    """Short requests come without a pause, beside a download on RDMA, until the old workers have gone."""
    with open(f"/proc/{master}/task/{master}/children") as file:
        old = {int(pid) for pid in file.read().split()}
    download, expected = Connection(), open(blob, "rb")

    def read_on(size):
        assert download.input.read(size) == expected.read(size)

    def requests():
        assert all(download.worker() in old for _ in range(100))

    until_on_rdma("the download's connection", requests)
    assert download.get("/blob", "close") == os.path.getsize(blob)
    os.kill(int(master), signal.SIGHUP)
    for _ in patiently("the old workers have gone"):
        worker = short_request()
        read_on(65536)
        if worker not in old and not any(os.path.exists(f"/proc/{pid}") for pid in old):
            break
    assert download.input.read() == expected.read()


{"short": short, "workers": workers, "reload": reload}[sys.argv[3]](*sys.argv[4:])
