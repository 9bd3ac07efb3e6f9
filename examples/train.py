"""A training loop that spends most of its time loading data. It does not import truelap.

truelap run --steps 2:10 examples/train.py
"""

import time

import torch
from torch import nn


class SlowDisk(torch.utils.data.Dataset):
    def __len__(self):
        return 160

    def __getitem__(self, index):
        time.sleep(0.005)  # Stands in for reading and decoding a file.
        return torch.randn(3, 32, 32), index % 10


device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 30 * 30, 10))
optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.01)

for images, labels in torch.utils.data.DataLoader(SlowDisk(), batch_size=16):
    loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"last loss {loss.item():.2f}\n")
