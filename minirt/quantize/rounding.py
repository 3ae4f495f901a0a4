"""Rounds a layer's weights to 8 bits, with a scale for each output, so that its results change least."""

import numpy as np

from minirt.core.immutable import Record

LARGEST = 127
DAMPING = 0.05  # of the mean variance, since few samples make a covariance nearly singular
BATCH = 64  # columns whose errors are handed on together


class RoundedWeights(Record):
    units: np.ndarray  # [groups, outputs, depth]
    scales: np.ndarray  # [groups, outputs, 1]
    bias_change: np.ndarray  # which makes up for the mean error


def rounded_weights(
    w: np.ndarray, least_scales: np.ndarray, mean: np.ndarray, covariance: np.ndarray | None
) -> RoundedWeights:
    """`w` is [groups, outputs, depth]. The others describe the rows that it multiplies."""
    scales = np.maximum(np.abs(w).max(2, keepdims=True) / LARGEST, least_scales).astype(np.float32)
    units = np.rint(w / scales) if covariance is None else compensated(w / scales, covariance)
    errors = w - units * scales
    return RoundedWeights(units.astype(np.int8), scales, (errors @ mean[:, :, None]).reshape(-1).astype(np.float32))


def compensated(w: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Rounds a column at a time, and moves the later ones to make up for it, as far as their inputs go with its own.

    That is the method of GPTQ (Frantar and others, 2022). The shares come from the Cholesky factor of the inverse.
    """
    depth = w.shape[2]
    level = np.abs(np.trace(covariance, axis1=1, axis2=2))[:, None, None] / depth
    damped = covariance + (DAMPING * level + (level == 0)) * np.eye(depth)
    try:
        upper = np.linalg.cholesky(np.linalg.inv(damped), upper=True)
    except np.linalg.LinAlgError:  # inputs that hardly vary beside their mean leave only noise
        return np.rint(w)
    shares = (upper / np.diagonal(upper, axis1=1, axis2=2)[:, :, None]).astype(np.float32)
    w = w.astype(np.float32)
    errors = np.empty_like(w)
    for start in range(0, depth, BATCH):
        end = min(start + BATCH, depth)
        for column in range(start, end):
            units = np.clip(np.rint(w[:, :, column]), -LARGEST, LARGEST)
            errors[:, :, column] = w[:, :, column] - units
            w[:, :, column + 1 : end] -= errors[:, :, column, None] * shares[:, None, column, column + 1 : end]
            w[:, :, column] = units
        w[:, :, end:] -= errors[:, :, start:end] @ shares[:, start:end, end:]
    return w
