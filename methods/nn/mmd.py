"""The maximum mean discrepancy between two batches of equal size."""

import torch
from torch import Tensor


def squared_distances(x: Tensor) -> Tensor:
    products = x @ x.T
    return (products.diagonal()[:, None] + products.diagonal() - 2 * products).clamp(min=0)


def gaussian_kernels(x: Tensor) -> Tensor:
    """[2B, 2B] Five Gaussians summed. Their variances are ⅛ to 2 mean squared distances."""
    apart = squared_distances(x)
    variances = apart.detach().mean().clamp(min=1e-12) * 2.0 ** torch.arange(-3, 2, device=x.device)
    return (apart / (-2 * variances[:, None, None])).exp().sum(0)


def quadratic_mmd(kernel: Tensor) -> Tensor:
    """The unbiased estimate, which can be negative, from a kernel over source and then target."""
    size = len(kernel) // 2
    within = kernel[:size, :size] + kernel[size:, size:]
    return (within.sum() - within.diagonal().sum()) / (size * (size - 1)) - 2 * kernel[
        :size, size:
    ].mean()


def linear_mmd(kernel: Tensor) -> Tensor:
    """The estimate from each image and the next alone."""
    size = len(kernel) // 2
    signed = (
        kernel[:size, :size] + kernel[size:, size:] - kernel[:size, size:] - kernel[size:, :size]
    )
    return signed.roll(-1, 1).diagonal().mean()
