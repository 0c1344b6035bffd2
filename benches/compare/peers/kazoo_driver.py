"""kazoo's Lock, a thread for each contender. driver.rs describes the protocol."""

import os
import random
import sys
import threading
import traceback
from collections import deque
from time import monotonic_ns, sleep

from kazoo.client import KazooClient


class Driver:
    def __init__(self) -> None:
        self.clients: list[KazooClient] = []
        self.threads: list[threading.Thread] = []
        self.grants: deque[tuple[int, ...]] = deque()
        self.running = threading.Event()
        self.finishing = threading.Event()
        self.work_millis = 0
        self.rest_millis = 0

    def obey(self, command: str, *words: str) -> None:
        if command == "open":
            self.open(words[0], words[1], *map(int, words[2:]))
        elif command == "pace":
            self.work_millis, self.rest_millis = map(int, words)
        else:
            {
                "go": self.running.set,
                "pause": self.running.clear,
                "finish": self.finishing.set,
                "close": self.close,
            }[command]()
        for _ in range(len(self.grants)):
            print(*self.grants.popleft())
        print("ok", flush=True)

    def open(
        self, hosts: str, path: str, sessions: int, count: int, first: int, ttl: int
    ) -> None:
        self.running.clear()
        self.finishing.clear()
        self.clients = [KazooClient(hosts, timeout=ttl) for _ in range(sessions)]
        for client in self.clients:
            client.start(timeout=ttl)
        for i in range(count):
            arguments = (first + i, self.clients[i % sessions], path)
            thread = threading.Thread(target=self.contend, args=arguments, daemon=True)
            thread.start()
            self.threads.append(thread)

    def contend(self, contender: int, client: KazooClient, path: str) -> None:
        lock = client.Lock(path)
        while True:
            asked = monotonic_ns()
            lock.acquire()
            granted = monotonic_ns()
            self.running.wait()
            if self.work_millis:
                sleep(self.work_millis / 1000)
            ticket = int(lock.node[-10:])
            self.grants.append((contender, asked, granted, monotonic_ns(), ticket))
            lock.release()
            if self.rest_millis:
                sleep(random.randint(0, self.rest_millis) / 1000)
            if self.finishing.is_set():
                return

    def close(self) -> None:
        while self.threads:
            self.threads.pop().join()
        for client in self.clients:
            client.stop()
            client.close()


def die(failure: threading.ExceptHookArgs) -> None:
    traceback.print_exception(failure.exc_value)
    os._exit(1)


if __name__ == "__main__":
    threading.excepthook = die
    driver = Driver()
    for line in sys.stdin:
        driver.obey(*line.rstrip("\n").split("\t"))
