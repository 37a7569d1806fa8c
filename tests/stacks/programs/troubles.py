"""Gets rank 1 into the trouble that its argument names. Each guilty line ends with that name."""

import ctypes
import sys

from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def step(trouble: str, rank: int) -> None:
    if trouble == "cycle" and rank < 2:
        WORLD.recv(source=1 - rank)  # cycle
    if trouble == "tag" and rank == 0:
        WORLD.send(0, dest=1, tag=7)
    if trouble == "tag" and rank == 1:
        WORLD.recv(source=0, tag=8)  # tag
    if trouble == "mismatch" and rank == 1:
        WORLD.Barrier()  # mismatch
    if trouble == "loop" and rank == 1:
        any(False for _ in iter(int, 1))  # loop
    if trouble == "crash" and rank == 1:
        ctypes.string_at(0)  # crash
    if trouble != "skip" or rank != 1:
        WORLD.Allreduce(bytearray(4), bytearray(4), MPI.BOR)


WORLD.Barrier()
if WORLD.rank == 0:
    print("started", flush=True)
step(sys.argv[1], WORLD.rank)
MPI.Finalize()  # skip
