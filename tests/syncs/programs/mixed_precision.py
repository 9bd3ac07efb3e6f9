"""A script that takes CUDA for granted. Each line that syncs says how, and how often."""

import copy

import torch
from torch import nn
from torch.nn.utils import rnn
from torch.utils.checkpoint import checkpoint


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.lstm = nn.LSTM(8, 8, batch_first=True)
        self.attend = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 20)

    def block(self, x):
        assert x.is_cuda
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1), device=x.device)
        return self.attend(x + torch.zeros(8, device="cuda"), mask, is_causal=True)

    def forward(self, tokens, lengths):
        packed = rnn.pack_padded_sequence(self.embed(tokens), lengths, batch_first=True)
        x, lengths = rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        assert lengths.tolist() == [5, 3]
        return self.head(checkpoint(self.block, x, use_reentrant=False))


torch.cuda.set_device(0)
torch.cuda.manual_seed_all(0)
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = True
print(torch.cuda.get_device_name(0), torch.cuda.get_device_properties(0).total_memory)

model = Tagger().cuda()
device = next(model.parameters()).device
assert device == torch.device("cuda:0")
average = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 3)
scaler = torch.amp.GradScaler("cuda")
generator = torch.Generator(device="cuda").manual_seed(0)
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

torch.cuda.reset_peak_memory_stats()
start.record()
for _ in range(3):
    tokens = torch.randint(20, (2, 5), device=device, generator=generator)
    with torch.autocast("cuda", dtype=torch.float16), torch.cuda.nvtx.range("forward"):
        logits = model(tokens, torch.tensor([5, 3]))
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)  # expect: item 3
    scaler.update()
    schedule.step()
    optimizer.zero_grad(set_to_none=True)
    torch._foreach_lerp_(list(average.parameters()), [p.data for p in model.parameters()], 0.1)
    if not torch.isfinite(norm):  # expect: bool 3
        break
end.record()
torch.cuda.synchronize()  # expect: synchronize 1
print(start.elapsed_time(end), torch.cuda.max_memory_allocated())

state = {"model": average.state_dict(), "optimizer": optimizer.state_dict()}
torch.save(state | {"rng": torch.cuda.get_rng_state()}, "last.pt")  # expect: save 1
on_host = torch.load("last.pt", map_location="cpu")
print(on_host["model"]["head.bias"].tolist())
model.load_state_dict(on_host["model"])
optimizer.load_state_dict(on_host["optimizer"])
on_gpu = torch.load("last.pt", map_location=device)
print(on_gpu["model"]["head.bias"].tolist())  # expect: tolist 1
torch.cuda.empty_cache()
