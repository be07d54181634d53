"""For each kind of row: its data, its peers in PyTorch, and its answer in f64 on a sample."""

import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from attention import computes
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import lanewise as lw

Tensors = Sequence[torch.Tensor]
Peers = dict[str, Callable[[], Tensors]]
DTYPES = {lw.bf16: torch.bfloat16, lw.f16: torch.float16, lw.f32: torch.float32}


class Contest(ABC):
    """Holds no data until `prepare`, so that kernels can be built beforehand."""

    inputs: list[torch.Tensor]

    @abstractmethod
    def build(self, target: str) -> lw.Kernel: ...

    @abstractmethod
    def prepare(self, device: str) -> None:
        """Makes the inputs."""

    @abstractmethod
    def peers(self, with_compiler: bool) -> Peers: ...

    @abstractmethod
    def sample(self, outputs: Tensors) -> Tensors:
        """What `expected` is compared with."""

    @abstractmethod
    def expected(self) -> Tensors: ...

    def sizes(self) -> dict[str, int]:
        """Those that the kernel learns only at the call."""
        return {}


def some_rows(count: int, device: str) -> torch.Tensor:
    """The first, the last, and up to 254 others."""
    between = 1 + torch.randperm(max(count - 2, 0))[:254]
    return torch.cat([torch.tensor([0, count - 1]), between]).to(device)


class Forward(Contest):
    def __init__(self, p: computes.Attention, run_time: bool = False, document: int = 700) -> None:
        self.p, self.run_time, self.document = p, run_time, document
        self.batch, self.heads, self.queries, self.length = map(int, (*p.rows, p.length))  # type: ignore[arg-type]
        last = self.batch * self.heads // p.group - 1
        self.key_heads = [divmod(n, self.heads // p.group) for n in sorted({0, last // 3, last})]

    def define(self, p: computes.Attention) -> lw.Schedule | list[lw.Tensor]:
        return computes.attention(p)

    def build(self, target: str) -> lw.Kernel:
        p = dataclasses.replace(self.p, length=lw.size_var("length")) if self.run_time else self.p
        return lw.build(self.define(p), target, precision="split" if p.dtype == lw.f32 else "exact")

    def sizes(self) -> dict[str, int]:
        return {"length": self.length} if self.run_time else {}

    def swapped(self, x: torch.Tensor) -> torch.Tensor:
        """From the kernel's layout to [batch, heads, length, depth], or back."""
        return x.transpose(1, 2) if self.p.length_first and x.ndim == 4 else x

    def random(self, heads: int, length: int, device: str) -> torch.Tensor:
        x = torch.randn(self.batch, heads, length, self.p.depth, dtype=DTYPES[self.p.dtype], device=device)
        return self.swapped(self.swapped(x).contiguous())

    def prepare(self, device: str) -> None:
        p = self.p
        self.q = self.random(self.heads, self.queries, device)
        self.k, self.v = (self.random(self.heads // p.group, self.length, device) for _ in range(2))
        self.rows = some_rows(self.queries, device)
        self.inputs = [self.swapped(x) for x in (self.q, self.k, self.v)]
        self.mask_mod, self.score_mod = self.prepare_mask(device), self.prepare_score(device)
        if p.page:
            self.scatter_pages(device)

    def prepare_mask(self, device: str) -> Callable[..., Any]:
        match self.p.mask:
            case "none":
                return lambda b, h, i, j: j >= 0
            case "causal":
                return lambda b, h, i, j: j <= i
            case "window":
                window = self.p.window
                return lambda b, h, i, j: (j <= i) & (i - j < window)
            case "documents":
                ids = (torch.arange(self.length, device=device) // self.document).int().repeat(self.batch, 1)
                self.inputs.append(ids)
                return lambda b, h, i, j: (j <= i) & (ids[b, i] == ids[b, j])
            case "ragged":
                lengths = torch.randint(1, self.length + 1, (self.batch,), device=device).int()
                self.inputs.append(lengths)
                return lambda b, h, i, j: j < lengths[b]

    def prepare_score(self, device: str) -> Callable[..., Any]:
        match self.p.score:
            case "none":
                return lambda s, b, h, i, j: s
            case "soft cap":
                cap = self.p.cap
                return lambda s, b, h, i, j: cap * torch.tanh(s / cap)
            case "alibi":
                slope = -torch.exp2(-8 * torch.arange(1, self.heads + 1, device=device) / self.heads)
                self.inputs.append(slope)
                return lambda s, b, h, i, j: s + slope[h] * (i - j)

    def scatter_pages(self, device: str) -> None:
        """Gives the kernel shuffled pages. The peers keep contiguous caches."""
        page, pages = self.p.page, math.ceil(self.length / self.p.page)
        table = torch.randperm(self.batch * pages, device=device)
        for n, x in (1, self.k), (2, self.v):
            padded = F.pad(x, (0, 0, 0, pages * page - self.length), value=math.nan)
            in_order = padded.transpose(1, 2).reshape(len(table), page, -1, self.p.depth)
            self.inputs[n] = in_order[table.argsort()].contiguous()
        self.inputs.append(table.view(self.batch, pages).int())

    def forward_peers(self, operands: Tensors, with_compiler: bool) -> dict[str, Callable[[], torch.Tensor]]:
        p = self.p

        def sdpa(backend: SDPBackend) -> torch.Tensor:
            with sdpa_kernel(backend):
                return F.scaled_dot_product_attention(
                    *operands, is_causal=p.mask == "causal", enable_gqa=p.group > 1
                )

        if p.mask in ("none", "causal") and p.score == "none":
            backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "Flash": SDPBackend.FLASH_ATTENTION}
            if p.dtype == lw.f32:
                backends = {"SDPA": SDPBackend.EFFICIENT_ATTENTION}
            return {name: functools.partial(sdpa, backend) for name, backend in backends.items()}
        if not with_compiler:
            return {}
        batch = self.batch if p.mask in ("documents", "ragged") else None
        blocks = create_block_mask(self.mask_mod, batch, None, self.queries, self.length, self.q.device)
        flex = torch.compile(flex_attention, dynamic=False)
        return {"Flex": lambda: flex(*operands, self.score_mod, blocks, enable_gqa=p.group > 1)}

    def peers(self, with_compiler: bool) -> Peers:
        def outputs(forward: Callable[[], torch.Tensor]) -> Callable[[], Tensors]:
            return lambda: [self.swapped(forward())]

        forwards = self.forward_peers((self.q, self.k, self.v), with_compiler)
        return {name: outputs(forward) for name, forward in forwards.items()}

    def query_heads(self, key_head: int) -> range:
        return range(key_head * self.p.group, (key_head + 1) * self.p.group)

    def attend(self, operands: Tensors, b: int, h: int, rows: torch.Tensor) -> Tensors:
        """Some rows of one head's output and log-sum, in the type of its operands."""
        q, k, v = operands
        at = b, h, rows[:, None], torch.arange(self.length, device=rows.device)
        scores = self.score_mod(q[rows] @ k.T * self.p.scale, *at).masked_fill(~self.mask_mod(*at), -math.inf)
        return scores.softmax(1) @ v, scores.logsumexp(1)

    def attend_heads(self, key_heads: list[tuple[int, int]], rows: torch.Tensor, dtype: Any) -> Tensors:
        results = [
            self.attend([x.to(dtype) for x in (self.q[b, h], self.k[b, g], self.v[b, g])], b, h, rows)
            for b, g in key_heads
            for h in self.query_heads(g)
        ]
        return [torch.stack(column) for column in zip(*results, strict=True)]

    def pick(self, x: torch.Tensor) -> torch.Tensor:
        """The sampled heads of x, which has those of the queries or those of the keys."""
        grouped = self.swapped(x).unflatten(1, (self.heads // self.p.group, -1))
        return torch.cat([grouped[b, g] for b, g in self.key_heads])

    def sample(self, outputs: Tensors) -> Tensors:
        return [self.pick(x)[:, self.rows] for x in outputs]

    def expected(self) -> Tensors:
        return self.attend_heads(self.key_heads, self.rows, torch.float64)


class HandScheduled(Forward):
    def define(self, p: computes.Attention) -> lw.Schedule:
        return computes.causal_schedule(p.batch, p.heads, p.length, p.depth)


class Backward(Forward):
    def define(self, p: computes.Attention) -> list[lw.Tensor]:
        return computes.attention_backward(p)

    def prepare(self, device: str) -> None:
        super().prepare(device)
        self.rows = torch.arange(self.queries, device=device)
        self.gradient = self.random(self.heads, self.queries, device)
        every_head = [(b, g) for b in range(self.batch) for g in range(self.heads // self.p.group)]
        out, log_sum = self.attend_heads(every_head, self.rows, torch.float32)
        out = self.swapped(out.view(self.q.shape).to(self.q.dtype)).contiguous()
        self.inputs += [out, self.swapped(self.gradient), log_sum.view(self.q.shape[:3])]

    def peers(self, with_compiler: bool) -> Peers:
        leaves = [x.detach().requires_grad_() for x in (self.q, self.k, self.v)]

        def gradients(forward: Callable[[], torch.Tensor]) -> Callable[[], Tensors]:
            once = functools.cache(forward)
            return lambda: [
                self.swapped(x) for x in torch.autograd.grad(once(), leaves, self.gradient, retain_graph=True)
            ]

        forwards = self.forward_peers(leaves, with_compiler)
        return {name: gradients(forward) for name, forward in forwards.items()}

    def sample(self, outputs: Tensors) -> Tensors:
        return [self.pick(x) for x in outputs]

    def expected(self) -> Tensors:
        q, k, v = leaves = [self.pick(x).double().requires_grad_() for x in self.inputs[:3]]
        heads = [(b, h) for b, g in self.key_heads for h in self.query_heads(g)]
        for n, (b, h) in enumerate(heads):
            out, _ = self.attend((q[n], k[n // self.p.group], v[n // self.p.group]), b, h, self.rows)
            out.backward(self.gradient[b, h].double())
        return [x.grad for x in leaves]


@dataclasses.dataclass
class Product(Contest):
    """A reduction over each row of x @ w.T, which is m x n."""

    m: int
    n: int
    depth: int

    @staticmethod
    @abstractmethod
    def eager(*inputs: torch.Tensor) -> torch.Tensor: ...

    def prepare(self, device: str) -> None:
        self.inputs = [
            torch.randn(rows, self.depth, dtype=torch.bfloat16, device=device) for rows in (self.m, self.n)
        ]
        self.rows = some_rows(self.m, device)

    def peers(self, with_compiler: bool) -> Peers:
        if not with_compiler:
            return {}
        compiled = torch.compile(self.eager, dynamic=False)
        return {"compile": lambda: [compiled(*self.inputs)]}


class NearestCentres(Product):
    """Compared by the distance to the chosen centre, since rounding may break a near tie either way."""

    def build(self, target: str) -> lw.Kernel:
        return lw.build(computes.nearest_centres(self.m, self.n, self.depth), target)

    @staticmethod
    def eager(*inputs: torch.Tensor) -> torch.Tensor:
        x, centres = inputs
        return (centres.float().square().sum(1) - 2 * (x @ centres.T)).argmin(1)

    def distances(self) -> torch.Tensor:
        x, centres = self.inputs
        return torch.cdist(x[self.rows].double(), centres.double())

    def sample(self, outputs: Tensors) -> Tensors:
        chosen = outputs[0][self.rows, None] == torch.arange(self.n, device=self.rows.device)
        return [(self.distances() * chosen).sum(1)]

    def expected(self) -> Tensors:
        return [self.distances().amin(1)]


class CrossEntropy(Product):
    def build(self, target: str) -> lw.Kernel:
        return lw.build(computes.linear_cross_entropy(self.m, self.n, self.depth), target)

    def prepare(self, device: str) -> None:
        super().prepare(device)
        self.inputs[1] *= self.depth**-0.5  # or the largest logit alone would decide the sum
        self.inputs.append(torch.randint(self.n, (self.m,), device=device))

    @staticmethod
    def eager(*inputs: torch.Tensor) -> torch.Tensor:
        x, w, label = inputs
        return F.cross_entropy((x @ w.T).float(), label, reduction="none")

    def sample(self, outputs: Tensors) -> Tensors:
        return [outputs[0][self.rows]]

    def expected(self) -> Tensors:
        x, w, label = self.inputs
        return [F.cross_entropy(x[self.rows].double() @ w.double().T, label[self.rows], reduction="none")]
