"""Each function runs one workload once, as a client and a server, and returns its figure."""
import contextlib
import itertools
import json
import os
import re
import subprocess
import time

MIB = 1 << 20


class Workloads:
    def __init__(self, build, near, far, links):
        self.build, self.near, self.far, self.links = build, near, far, links
        self.ours = f"{build}/src/librdmacm/api"
        self.ports = itertools.count(11000, 2)

    @staticmethod
    def _environment(library):
        return dict(os.environ, LD_LIBRARY_PATH=library)

    def _run(self, library, *command):
        return subprocess.run([str(word) for word in command], env=self._environment(library), check=True,
                              stdout=subprocess.PIPE, text=True, timeout=240).stdout

    @contextlib.contextmanager
    def _server(self, library, port, *command):
        server = subprocess.Popen(["timeout", "300", *map(str, command)], env=self._environment(library),
                                  stdout=subprocess.DEVNULL)
        try:
            for _ in range(200):
                if re.search(rf"LISTEN.*:{port}\b", self._run("", "sh", "-c", "rdma resource show cm_id; ss -ltn")):
                    break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()
            server.wait()

    def _program(self, name):
        return f"{self.build}/tests/bench/bench-{name}"

    def _accepting(self, library, host, port):
        return self._server(library, port, self._program("connections"), "serve", host, port)

    @contextlib.contextmanager
    def _delayed(self):
        for link in self.links:
            self._run("", "tc", "qdisc", "add", "dev", link, "root", "netem", "delay", "1ms", "limit", 10000)
        try:
            yield
        finally:
            for link in self.links:
                self._run("", "tc", "qdisc", "del", "dev", link, "root")

    def whole_life(self, library):
        return float(self._run(library, self._program("connections"), "life", self.near, next(self.ports), 200))

    def first_connection(self, library):
        port, times = next(self.ports), []
        with self._accepting(self.ours, self.near, port):
            for _ in range(5):
                start = time.monotonic()
                self._run(library, self._program("connections"), "loop", self.near, port, self.near, 1)
                times.append((time.monotonic() - start) * 1e3)
        return sorted(times)[2]

    def connect_burst(self):
        port = next(self.ports)
        with self._delayed(), self._accepting(self.ours, self.far, port):
            return float(self._run("", self._program("many-connections"), "burst", f"{self.far}:{port}", self.near, 1000))

    def connect_loop(self, library):
        port = next(self.ports)
        with self._delayed(), self._accepting(self.ours, self.far, port):
            return float(self._run(library, self._program("connections"), "loop", self.far, port, self.near, 300))

    def cmtime(self, library):
        port = next(self.ports)
        with self._delayed(), self._accepting(self.ours, self.far, port):
            report = self._run(library, "cmtime", "-s", self.far, "-b", self.near, "-p", port, "-c", 1000)
        steps = re.findall(r"^(?:create id|bind addr|resolve addr|resolve route|create qp|connect) *: *(\S+)", report, re.M)
        return 1000 / (sum(map(float, steps)) / 1e3)

    def held_connections(self, count):
        """Microseconds and KiB for each."""
        port = next(self.ports)
        with self._accepting(self.ours, self.near, port):
            figures = self._run("", self._program("many-connections"), "hold", f"{self.near}:{port}", self.near, count)
        return tuple(map(float, figures.split()))

    def rstream(self, library, size, count, iterations):
        """Microseconds for each transfer, which goes one way."""
        port = next(self.ports)
        options = ["-p", port, "-T", "b", "-S", size, "-C", count, "-I", iterations]
        with self._server(library, port, "rstream", *options):
            return float(self._run(library, "rstream", "-s", self.near, *options).split()[-1])

    def small_sends(self, library, kind):
        return float(self._run(library, self._program("small-sends"), kind, self.near, next(self.ports)))

    def rsocket_among_idle(self, idle):
        return float(self._run(self.ours, self._program("idle-rsockets"), "busy", self.near, next(self.ports), idle))

    def rsocket_pinned(self, library):
        return float(self._run(library, self._program("idle-rsockets"), "pinned", self.near, next(self.ports)))

    def idle_link(self):
        """KiB pinned, and descriptors added by 49 more links."""
        figures = self._run("", self._program("many-connections"), "idle", f"{self.near}:{next(self.ports)}")
        return tuple(map(float, figures.split()))

    def perftest(self, tool, size, count):
        """The columns of its one line of results."""
        port = next(self.ports)
        command = [tool, "-R", "-F", "-p", port, "-s", size, "-n", count]
        with self._server("", port, *command):
            report = self._run("", *command, self.near)
        return [float(column) for column in re.search(rf"^ *{size}\s.*", report, re.M)[0].split()]

    def fi_pingpong(self):
        """Microseconds for a round trip."""
        port = next(self.ports)
        command = ["fi_pingpong", "-p", "verbs", "-e", "msg", "-S", 64, "-I", 5000]
        command += ["-d", "rxe0"] if os.environ.get("HAWSER_FABRIC") else []
        with self._server("", port, *command, "-B", port):
            return 2 * float(self._run("", *command, "-P", port, self.near).split()[-2])

    def hawser_bench(self, test, *options):
        port = next(self.ports)
        command = [f"{self.build}/src/cli/hawser", "bench"]
        with self._server("", port, *command, "-l", f"{self.near}:{port}"):
            report = self._run("", *command, f"{self.near}:{port}", "-t", test, "--time", 1, "--json", *options)
        return json.loads(report)["results"][0]
