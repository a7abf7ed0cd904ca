"""The same as ddp.py, with Lightning. The test adds the manual's line that makes a trainer, and a call of `fit`."""

import torch
from lightning import LightningModule


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.arange(4.0).reshape(4, 1))  # Lightning gives each rank one

    def training_step(self, batch):
        return self.layer(batch).sum()

    def on_after_backward(self):
        told = f"rank {self.global_rank} of {self.trainer.world_size} has {self.layer.weight.grad.item()}\n"
        print(told, end="", flush=True)
        self.trainer.should_stop = True

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)
