"""A node on `embassy-net` dials the command's TCP listener, in a network namespace of their own."""

import os
import subprocess
import sys

from harness import Case, Process, command, eventually, penstock

COUNT = 50_000
# This gives a program the frames of the interface `wire` as its standard input.
ON_THE_WIRE = """
import os, socket, sys
frames = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
frames.bind(("wire", 3))
os.dup2(frames.fileno(), 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


class EmbassyNet(Case):
    def setUp(self) -> None:
        super().setUp()
        namespace = f"penstock-{os.getpid()}-sensor"
        subprocess.run(["ip", "netns", "add", namespace], check=True)
        self.addCleanup(subprocess.run, ["ip", "netns", "delete", namespace])
        for words in [
            "link add name gateway up type veth peer name wire",
            "link set dev wire up",
            "address add 10.0.0.1/24 dev gateway",
        ]:
            subprocess.run(["ip", "-n", namespace, *words.split()], check=True)
        self.inside = ["ip", "netns", "exec", namespace, "env", "PENSTOCK_TOKEN=sensors"]

    def start_gateway(self) -> Process:
        words = command("serve", self.scratch, "--listen", "tcp://10.0.0.1:7000", "--collect")
        return self.listening([*self.inside, *words])[0]

    def copied(self) -> int:
        return sum(file.stat().st_size for file in self.scratch.glob("sensor-0/*.log"))

    def test_each_reading_arrives_once_though_the_gateway_is_killed(self) -> None:
        example = f"{os.environ['EXAMPLES']}/embassy_net"
        sensor = self.spawn([*self.inside, sys.executable, "-c", ON_THE_WIRE, example, str(COUNT)])
        for kill in range(1, 4):
            gateway = self.start_gateway()
            eventually(lambda kill=kill: self.copied() > kill * 20_000)
            gateway.kill()
            gateway.wait()
            self.assertIsNone(sensor.poll())
        self.start_gateway()
        self.assertEqual(sensor.wait(timeout=120), 0)
        read = penstock("log", "read", self.scratch / "sensor-0")
        self.assertEqual(read, b"".join(b"%d\n" % number for number in range(COUNT)))
