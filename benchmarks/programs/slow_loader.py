"""A training loop whose dataset has a delay, and then has none."""

import sys
import time

import torch

torch.set_num_threads(1)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        if sys.argv[1] == "before":
            time.sleep(0.03)
        return batch


batch = torch.randn(512, 512)
model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))
optimiser = torch.optim.SGD(model.parameters(), lr=1e-4)
for inputs in torch.utils.data.DataLoader(Samples(), batch_size=None):
    optimiser.zero_grad()
    model(inputs).square().mean().backward()
    optimiser.step()
