"""GFFL: InfoNCE between Gaussian-filtered Fourier amplitudes."""

from functools import cache

import torch
from torch import Tensor

from hkd_core.methods.contrast import info_nce


def amplitudes(x: Tensor) -> Tensor:
    """Over the last two dimensions. The epsilon keeps the gradient finite at zero."""
    flat, grid = x.float().flatten(-2).contiguous(), x.shape[-2:]
    with torch.autocast(x.device.type, enabled=False):
        real, imaginary = (flat @ matrix for matrix in _fourier_matrices(grid, x.device))
    return (real * real + imaginary * imaginary + 1e-8).sqrt().unflatten(-1, grid)


@cache
def _fourier_matrices(grid: torch.Size, device: torch.device) -> tuple[Tensor, Tensor]:
    """On maps this small, a product with them is many times quicker than an FFT a channel."""
    impulses = torch.eye(grid.numel(), device=device).unflatten(1, grid)
    spectra = torch.fft.fft2(impulses, norm="ortho").flatten(1)
    return spectra.real.contiguous(), spectra.imag.contiguous()


def gaussian_mask(band: Tensor, sigma: float) -> Tensor:
    """exp(−(u² + v²)/2σ²) around the zero frequency, in the FFT's order, with u and v in ±½."""
    u, v = (torch.fft.fftfreq(side, device=band.device) for side in band.shape[-2:])
    return torch.exp(-(u[:, None] ** 2 + v**2) / (2 * sigma**2))


def high_pass_mask(band: Tensor, sigma: float) -> Tensor | float:
    """A band of one cell has only the zero frequency, and the mask would leave nothing of it."""
    return 1.0 if band.shape[-2:] == (1, 1) else 1 - gaussian_mask(band, sigma)


def frequency_loss(
    student: Tensor, teacher: Tensor, mask: Tensor | float, temperature: float
) -> Tensor:
    """Each student spectrum should pick out its own image's among the batch's teacher spectra."""
    return info_nce(amplitudes(student) * mask, amplitudes(teacher) * mask, temperature)
