"""What a Python program may do beside MPI."""
import multiprocessing
import os
import signal
import subprocess
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size


def talk():
    for size in 1, 5000, 300000:
        got = world.sendrecv(bytes([world.rank, size % 251]) * size, after, source=before)
        assert got == bytes([before, size % 251]) * size


talk()
with multiprocessing.get_context("fork").Pool(2) as pool:
    talk()
    assert pool.map(abs, [-1, -2]) == [1, 2]
assert subprocess.check_output(["echo", "x"]) == b"x\n"

never = world.irecv(source=before, tag=1)
try:
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    deadline = time.monotonic() + 60
    while not never.Test():
        assert time.monotonic() < deadline, "no KeyboardInterrupt"
except KeyboardInterrupt:
    never.Cancel()
assert never.Wait()

talk()
assert world.allreduce(1) == world.size
if world.rank == 0:
    print("passed")
