"""The user's lines in PyTorch's Python stacks."""

import re
import sys

_FRAME = re.compile(r"(?P<file>[^<].*?)\((?P<line>\d+)\): ")
_INSTALLED = re.compile(r"[\\/]((site|dist)-packages|lib[\\/]python[\d.]+|torchinductor_\w+)[\\/]")
_LIBRARIES = frozenset(
    """
    IPython PIL accelerate aiter apex datasets deepspeed diffusers einops flash_attn flashinfer
    functorch ipykernel lightning lightning_fabric megatron numpy pandas peft pytorch_lightning
    ray scipy sglang sklearn timm torch torchaudio torchrec torchvision tqdm transformer_engine
    transformers triton typing_extensions vllm xformers
    """.split()  # noqa: SIM905
)


def users_line(stack: str) -> str | None:
    """The first frame outside installed packages, as `file:line`, among some joined by `;`.

    PyTorch cuts the folders on `sys.path` from each file's name, so an installed package can
    only be known by its own.
    """
    for frame in stack.split(";"):
        if (found := _FRAME.match(frame)) and not _INSTALLED.search(found["file"]):
            package = re.split(r"[\\/.]", found["file"])[0]
            if package not in _LIBRARIES and package not in sys.stdlib_module_names:
                return f"{found['file']}:{found['line']}"
    return None
