"""Trains with PyTorch alone. Each rank has other data, so they agree only if their gradients were averaged."""

import torch
from torch import distributed

distributed.init_process_group("gloo")
rank = distributed.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
model(torch.tensor([[float(rank)]])).sum().backward()
print(f"rank {rank} of {distributed.get_world_size()} has {model.module.weight.grad.item()}\n", end="", flush=True)
distributed.barrier()
distributed.destroy_process_group()
