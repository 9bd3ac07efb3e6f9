"""A classifier in the style of PyTorch's examples. Each line that syncs says how, and how often."""

import argparse

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset


def train(model, device, loader, optimizer):
    model.train()
    for index, (data, target) in enumerate(loader):
        data, target = data.to(device), target.to(device)  # expect: to 16
        optimizer.zero_grad()
        loss = functional.nll_loss(model(data), target)
        loss.backward()
        optimizer.step()
        if index % 2 == 0:
            print(f"{index * len(data)}/{len(loader.dataset)} {loss.item():.9f}")  # expect: item 4


@torch.no_grad()
def evaluate(model, device, loader):
    model.eval()
    correct = 0
    for batch in loader:
        data, target = (tensor.to(device, non_blocking=True) for tensor in batch)
        correct += model(data).argmax(dim=1).eq(target).sum()
    print(f"accuracy {correct / len(loader.dataset):.3f}")  # expect: format 2


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=2)
    epochs = parser.parse_args().epochs
    torch.manual_seed(1)
    if torch.accelerator.is_available():
        device = torch.accelerator.current_accelerator()
    else:
        device = torch.device("cpu")
    images = TensorDataset(torch.randn(32, 1, 8, 8), torch.randint(10, (32,)))
    loader = DataLoader(images, 8, shuffle=True, num_workers=1, pin_memory=device.type != "cpu")
    model = nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)),
        *(nn.Flatten(), nn.Linear(36, 10), nn.LogSoftmax(dim=1)),
    ).to(device)
    optimizer = torch.optim.Adadelta(model.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.7)
    for _ in range(epochs):
        train(model, device, loader, optimizer)
        evaluate(model, device, loader)
        scheduler.step()
    torch.save(model.state_dict(), "mnist.pt")  # expect: save 1


if __name__ == "__main__":
    main()
