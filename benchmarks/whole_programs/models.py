"""A ResNet, a vision transformer, and language models in the styles of Llama and GPT."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Example = tuple[nn.Module, Tensor]


def conv_and_norm(inputs: int, outputs: int, taps: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            conv_and_norm(inputs, width, 1),
            nn.ReLU(True),
            conv_and_norm(width, width, 3, stride),
            nn.ReLU(True),
            conv_and_norm(width, 4 * width, 1),
        )
        self.shortcut = conv_and_norm(inputs, 4 * width, 1, stride) if inputs != 4 * width else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.path(x) + self.shortcut(x))


def resnet(batch: int, side: int, width: int, depths: Sequence[int], classes: int) -> Example:
    layers, channels = [conv_and_norm(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)], width
    for level, depth in enumerate(depths):
        for number in range(depth):
            layers.append(Bottleneck(channels, width << level, 2 if level and not number else 1))
            channels = 4 * width << level
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))
    return model, torch.randn(batch, 3, side, side)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, is_causal: bool) -> None:
        super().__init__()
        self.heads, self.is_causal = heads, is_causal
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(
            F.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal).transpose(1, 2).flatten(2)
        )
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(
        self, embed: nn.Module, length: int, width: int, heads: int, depth: int, classes: int
    ) -> None:
        super().__init__()
        self.embed, self.is_causal = embed, isinstance(embed, nn.Embedding)
        self.positions = nn.Parameter(torch.randn(length, width) / 50)
        self.blocks = nn.Sequential(
            *(Block(width, heads, self.is_causal) for _ in range(depth)), nn.LayerNorm(width)
        )
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        if self.is_causal:
            return self.head(self.blocks(self.embed(x) + self.positions[: x.shape[1]]))
        return self.head(self.blocks(self.embed(x).flatten(2).mT + self.positions).mean(1))


def vit(batch: int, side: int, patch: int, width: int, heads: int, depth: int) -> Example:
    model = Transformer(nn.Conv2d(3, width, patch, patch), (side // patch) ** 2, width, heads, depth, 1000)
    return model, torch.randn(batch, 3, side, side)


def gpt(batch: int, length: int, words: int, width: int, heads: int, depth: int) -> Example:
    return Transformer(nn.Embedding(words, width), length, width, heads, depth, words), torch.randint(
        words, (batch, length)
    )


def rotated(x: Tensor) -> Tensor:
    length, half = x.shape[-2], x.shape[-1] // 2
    angles = torch.arange(length, device=x.device)[:, None] * 1e4 ** (
        -torch.arange(half, device=x.device) / half
    )
    cos, sin = (torch.cat([own, own], -1).to(x.dtype) for own in (angles.cos(), angles.sin()))
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin


class LlamaBlock(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.depth, self.first_norm, self.second_norm = (
            depth,
            nn.RMSNorm(width, 1e-6),
            nn.RMSNorm(width, 1e-6),
        )
        self.qkv = nn.ModuleList(nn.Linear(width, own, False) for own in (width, width // 4, width // 4))
        self.out, self.down = nn.Linear(width, width, False), nn.Linear(4 * width, width, False)
        self.gate, self.up = nn.Linear(width, 4 * width, False), nn.Linear(width, 4 * width, False)

    def forward(self, x: Tensor) -> Tensor:
        h = self.first_norm(x)
        q, k, v = (layer(h).unflatten(-1, (-1, self.depth)).transpose(1, 2) for layer in self.qkv)
        mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.second_norm(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def llama(batch: int, length: int, words: int, width: int, head_size: int, depth: int) -> Example:
    blocks = (LlamaBlock(width, head_size) for _ in range(depth))
    model = nn.Sequential(
        nn.Embedding(words, width), *blocks, nn.RMSNorm(width, 1e-6), nn.Linear(width, words, False)
    )
    return model, torch.randint(words, (batch, length))


FULL: dict[str, Callable[[], Example]] = {
    "resnet": lambda: resnet(64, 224, 64, (3, 4, 6, 3), 1000),
    "vit": lambda: vit(64, 224, 16, 768, 12, 12),
    "llama": lambda: llama(4, 2048, 32000, 2048, 128, 16),
    "gpt": lambda: gpt(16, 1024, 50304, 768, 12, 12),
}
TINY: dict[str, Callable[[], Example]] = {
    "resnet": lambda: resnet(4, 16, 4, (1, 1), 10),
    "vit": lambda: vit(2, 16, 4, 16, 2, 2),
    "llama": lambda: llama(2, 16, 30, 32, 8, 2),
    "gpt": lambda: gpt(2, 8, 30, 16, 2, 2),
}
