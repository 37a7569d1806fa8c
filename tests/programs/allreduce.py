"""Sums the ranks of a torch.distributed job over gloo, and prints the world's size and the sum."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank()])
dist.all_reduce(total)
if dist.get_rank() == 0:
    print(f"size {dist.get_world_size()} sum {int(total)}")
dist.destroy_process_group()
