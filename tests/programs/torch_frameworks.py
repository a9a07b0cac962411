"""usage: torch_frameworks.py FRAMEWORK. Trains as its users do. The last rank then hangs in its fourth forward pass."""

import os
import signal
import sys

import torch
import torch.distributed as dist

data = [{"values": torch.ones(4)} for _ in range(64)]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)
        self.passes = 0

    def forward(self, values):
        self.passes += 1
        if self.passes == 4 and os.environ["RANK"] == "1":
            signal.pause()
        return {"loss": self.layer(values).square().mean()}


def train(model, optimizer, batches, backward=torch.Tensor.backward):
    for batch in batches:
        optimizer.zero_grad()
        backward(model(**batch)["loss"])
        optimizer.step()


def fsdp2():
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.device_mesh import init_device_mesh

    model = Model()
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    print("rank", dist.get_rank(), "of", dist.get_world_size())
    train(model, torch.optim.AdamW(model.parameters()), torch.utils.data.DataLoader(data, 4))


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), Model()
    print("rank", accelerator.process_index, "of", accelerator.num_processes)
    parts = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), torch.utils.data.DataLoader(data, 4))
    train(*parts, accelerator.backward)


def trainer():
    from transformers import Trainer, TrainingArguments

    options = TrainingArguments("output", per_device_train_batch_size=4, use_cpu=True, disable_tqdm=True)
    print("rank", options.process_index, "of", options.world_size)
    Trainer(Model(), options, train_dataset=data).train()


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def on_train_start(self):
            print("rank", self.global_rank, "of", self.trainer.world_size)

        def training_step(self, batch):
            return self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    runner = lightning.Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, max_epochs=1, enable_progress_bar=False)
    runner.fit(Module(), torch.utils.data.DataLoader(data, 4))


globals()[sys.argv[1]]()
