"""The two-layer graph network that turns nodes' vectors into classifiers."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from shiftbench.methods.deep.uodtn.graph import Graph
from shiftbench.methods.nn.precision import MixedPrecision

Propagation: TypeAlias = Literal["neighbours", "dense", "weighted"]
"""Over a node's parents and children (zGCN); over all its descendants and then all its ancestors
(dGCN); or the same with a learnt weight for each distance (adGCN)."""

GROUPS = 5
"""adGCN's distances are 0, 1, 2, 3, and 4 or more."""


class Gcn(nn.Module):
    vectors: Tensor

    def __init__(
        self,
        graph: Graph,
        vectors: Tensor,
        wanted: Sequence[int],
        width: int,
        propagation: Propagation,
        hidden: int,
    ) -> None:
        """Only the `wanted` nodes' outputs are computed, each of `width` numbers."""
        super().__init__()
        self.register_buffer("vectors", F.normalize(vectors), persistent=False)
        self.unit_rows = propagation != "neighbours"
        hops = [hop.astype(np.float32) for hop in graph.hops()]
        if propagation == "neighbours":
            upward = downward = [hops[0] + sum(hop + hop.T for hop in hops[1:2])]
        else:
            last = GROUPS - 1 if propagation == "weighted" else 0
            upward = [*hops[:last], *([sum(hops[last:])] if hops[last:] else [])]
            downward = [links.T for links in upward]
        self.layers = MixedPrecision(
            nn.Dropout(),
            Convolution(downward, vectors.shape[1], hidden),
            nn.LeakyReLU(0.2),
            nn.Dropout(),
            Convolution([links[wanted] for links in upward], hidden, width),
        )

    def forward(self) -> Tensor:
        """[wanted, width]"""
        rows = self.layers(self.vectors)
        return F.normalize(rows) if self.unit_rows else rows


class Convolution(nn.Module):
    """Σ softmax(a)ₖ · Âₖ · (x·Θ + b), where Âₖ is the sparse matrix k with its rows normalised."""

    def __init__(self, links: Sequence[sparse.sparray], inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.attention = nn.Parameter(torch.ones(len(links)))
        self.means = nn.ModuleList(map(Mean, links))

    def forward(self, x: Tensor) -> Tensor:
        # Averaging comes first, as it leaves fewer rows to multiply. The ones carry the bias along.
        x = F.pad(x.to(self.weight.dtype), (0, 1), value=1)
        shares = self.attention.softmax(0)
        mixed = torch.stack(
            [share * mean(x) for share, mean in zip(shares, self.means, strict=True)]
        ).sum(0)
        return torch.addmm(mixed[:, -1:] * self.bias, mixed[:, :-1], self.weight)


class Mean(nn.Module):
    """Each row's mean over the columns that a 0/1 matrix links it to, or 0 if there are none."""

    columns: Tensor
    starts: Tensor

    def __init__(self, links: sparse.sparray) -> None:
        super().__init__()
        rows = sparse.csr_array(links)
        self.register_buffer("columns", torch.tensor(rows.indices), persistent=False)
        self.register_buffer("starts", torch.tensor(rows.indptr[:-1]), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.embedding_bag(self.columns, x, self.starts, mode="mean")
