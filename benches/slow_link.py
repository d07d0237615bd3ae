"""A TCP proxy that stands for a slow and distant link, since not every kernel has netem."""

import socket
import threading
import time
from contextlib import suppress
from queue import SimpleQueue
from weakref import WeakSet

BYTES_PER_SECOND, ROUND_TRIP_SECONDS = 10e6 / 8, 0.1
# A router's customary buffer holds one round trip of traffic.
BUFFER_SECONDS = ROUND_TRIP_SECONDS
PACKET_BYTES = 1448


class Direction:
    """One way of the link: a bounded buffer, a wire of fixed rate, and half of the round trip."""

    def __init__(self) -> None:
        self.delivered_bytes = 0
        self._wire_free_at = 0.0
        self._lock = threading.Lock()

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        """Returns once `source` has ended and all that it sent has arrived."""
        packets: SimpleQueue[tuple[float, bytes] | None] = SimpleQueue()
        delivery = threading.Thread(target=self._deliver, args=(packets, sink), daemon=True)
        delivery.start()
        with suppress(OSError):
            while packet := source.recv(PACKET_BYTES):
                with self._lock:
                    begins = max(self._wire_free_at, time.monotonic())
                    sent = self._wire_free_at = begins + len(packet) / BYTES_PER_SECOND
                packets.put((sent + ROUND_TRIP_SECONDS / 2, packet))
                # A proxy cannot drop packets, so a full buffer holds the sender back instead.
                _sleep_until(sent - BUFFER_SECONDS)
        packets.put(None)
        delivery.join()

    def _deliver(
        self, packets: SimpleQueue[tuple[float, bytes] | None], sink: socket.socket
    ) -> None:
        with suppress(OSError):
            for arrival, packet in iter(packets.get, None):
                _sleep_until(arrival)
                sink.sendall(packet)
                with self._lock:
                    self.delivered_bytes += len(packet)
            sink.shutdown(socket.SHUT_WR)


class SlowLink:
    """Leads from its own loopback port to another. All of its connections share the one link."""

    def __init__(self, far_port: int) -> None:
        self.up, self.down = Direction(), Direction()
        self._far_port = far_port
        self._ends: WeakSet[socket.socket] = WeakSet()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        """Ends the present connections, with whatever is on its way."""
        for end in list(self._ends):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        # Closing alone would not wake the thread in `accept`.
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=(near,), daemon=True).start()

    def _connect(self, near: socket.socket) -> None:
        with near, socket.create_connection(("127.0.0.1", self._far_port)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._ends.add(end)
            back = threading.Thread(target=self.down.carry, args=(far, near), daemon=True)
            back.start()
            self.up.carry(near, far)
            back.join()


def _sleep_until(moment: float) -> None:
    if (seconds := moment - time.monotonic()) > 0:
        time.sleep(seconds)
