"""A training loop with four lines that sync, and the same loop with none. Neither needs a GPU.

truelap syncs examples/hidden_syncs.py
truelap syncs --max-syncs 0 examples/hidden_syncs.py --fixed
"""

import sys

import torch
from torch import nn
from torch.nn.functional import one_hot

CLASSES, PADDING = 10, 0

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, CLASSES)).to(device)
optimizer = torch.optim.AdamW(model.parameters())
rows = torch.utils.data.TensorDataset(torch.randn(1280, 32), torch.arange(1280) % CLASSES)
loader = torch.utils.data.DataLoader(rows, batch_size=64, pin_memory=device == "cuda")


def update(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def epoch_with_syncs():
    total = 0.0
    for x, y in loader:
        x, y = x.to(device), y.to(device)
        losses = -(model(x).log_softmax(1) * one_hot(y)).sum(1)
        real = y != PADDING
        loss = (losses * real).sum() / len(y[real])
        update(loss)
        total += loss.item()
    return total


def epoch_without():
    total = torch.zeros((), device=device)
    for x, y in loader:
        x, y = x.to(device, non_blocking=True), y.to(device, non_blocking=True)
        losses = -(model(x).log_softmax(1) * one_hot(y, CLASSES)).sum(1)
        real = y != PADDING
        loss = (losses * real).sum() / real.sum()
        update(loss)
        total += loss.detach()
    return total.item()  # truelap: ok, once an epoch


epoch = epoch_without if "--fixed" in sys.argv else epoch_with_syncs
print(f"mean loss {epoch() / len(loader):.4f}\n")
