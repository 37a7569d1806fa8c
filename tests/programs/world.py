"""Prints the world's size and the sum of its ranks."""

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank)
if world.rank == 0:
    print(f"size {world.size} sum {total}")
