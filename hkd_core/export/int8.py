"""Static quantisation that stays close to the float model, and uses no labels.

Ranges come from training images. If the logits on `val` then move too far, each tensor is quantised
alone to see what it costs, and the costliest stay in float: as few as will do.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor

from hkd.latency import open_onnx
from hkd.resources import SplitName
from hkd_core.data.batches import ScoringBatches, to_input
from hkd_core.data.feed import Feed
from hkd_core.export.qdq import Array, Graph, Seen
from hkd_core.export.report import Quantisation

CALIBRATION_IMAGES, CHECKED_IMAGES, PROBE_IMAGES = 128, 96, 16
# About so many images pass through a model that needs the whole search.
IMAGES_RUN = 4000
# The logits' error over their spread. Up to this, a few answers in a hundred change at most, and
# those are close calls that go either way.
MOST_NOISE = 0.04
# Where 8-bit weights alone make more noise than that, activations may raise it by this factor.
OVER_THE_FLOOR = 1.2
# With this share of the weights in float, a file is still over 2.5 times smaller.
FLOAT_SHARE = 0.11
# A range holds all values of this share of the images. The one with less noise is taken.
COVERAGES = (1, 0.9)

Pixels = ScoringBatches | Sequence[Tensor]


def write_int8(source: Path, feed: Feed, at_a_time: int, file: Path) -> Quantisation:
    """`source` is the float ONNX file."""
    calibration = _sample(feed, "train", CALIBRATION_IMAGES, at_a_time)
    checked = _sample(feed, "val", CHECKED_IMAGES, at_a_time)
    graph = Graph(onnx.load(source))
    gauge, everything = _Gauge(graph, checked), _tensors(graph, [])
    noises = [(gauge.noise(everything, it), it) for it in _calibrate(graph, calibration)]
    noise, seen = min(noises, key=lambda pair: pair[0])
    tensors = everything
    if noise > MOST_NOISE:
        probe = _Gauge(graph, replace(checked, indices=checked.indices[:PROBE_IMAGES]))
        ranking = sorted(sorted(everything), key=lambda name: -probe.noise({name}, seen))

        @cache
        def noise_sparing(count: int) -> float:
            return gauge.noise(_tensors(graph, ranking[:count]), seen)

        goal = max(MOST_NOISE, OVER_THE_FLOOR * noise_sparing(len(ranking)))
        count = bisect_left(range(len(ranking)), True, key=lambda n: noise_sparing(n) <= goal)
        tensors, noise = _tensors(graph, ranking[:count]), noise_sparing(count)
    file.write_bytes(graph.quantised(tensors, seen))
    return Quantisation(
        calibration_images=len(calibration.indices),
        layers=len(graph.layers),
        integer_layers=sum(layer.tensors <= tensors for layer in graph.layers),
        float_weights=[layer.weight for layer in graph.layers if layer.weight not in tensors],
        noise=noise,
    )


def write_all_int8(source: Path, pixels: Tensor, file: Path) -> None:
    """With nothing left in float: the smallest that `write_int8` may make. N×H×W×3 `pixels`."""
    graph = Graph(onnx.load(source))
    file.write_bytes(graph.quantised(_tensors(graph, []), _calibrate(graph, [pixels])[0]))


def _sample(feed: Feed, split: SplitName, count: int, at_a_time: int) -> ScoringBatches:
    """From each class in turn."""
    batches = feed.scoring(split, feed.preprocess.image_size)
    order = np.random.default_rng(0).permutation(len(batches.indices))
    labels, turns = batches.labels[order], np.empty_like(order)
    for label in np.unique(labels):
        turns[labels == label] = range(np.sum(labels == label))
    chosen = order[np.argsort(turns, kind="stable")[:count]]
    return replace(batches, indices=chosen.tolist(), size=at_a_time)


def _run(model: bytes, outputs: list[str], batches: Pixels) -> Iterator[list[Array]]:
    session = open_onnx(model, torch.get_num_threads())
    for number in range(len(batches)):
        images = to_input(batches[number], "cpu").contiguous()
        yield session.run(outputs, {"images": images.numpy()})


def _calibrate(graph: Graph, batches: Pixels) -> list[dict[str, Seen]]:
    """One for each of `COVERAGES`."""
    names = sorted({name for layer in graph.layers for name in layer.activations})
    extremes: dict[str, list[Array]] = {name: [] for name in names}
    means: dict[str, list[Array]] = {name: [] for name in names}
    for outputs in _run(graph.showing(names), names, batches):
        for name, x in zip(names, outputs, strict=False):
            rows = x.reshape(len(x), -1)
            extremes[name].append(np.stack([-rows.min(axis=1), rows.max(axis=1)]))
            means[name].append(graph.channel_means(name, x))

    def seen(name: str, coverage: float) -> Seen:
        below, above = np.quantile(np.hstack(extremes[name]), coverage, axis=1).tolist()
        return Seen(-below, above, np.mean(means[name], axis=0))

    return [{name: seen(name, coverage) for name in names} for coverage in COVERAGES]


def _tensors(graph: Graph, spared: Sequence[str]) -> set[str]:
    """What to quantise. Of the weights in `spared`, the first stay in float while there is room."""
    sizes = {layer.weight: graph.constants[layer.weight].size for layer in graph.layers}
    room, floats = FLOAT_SHARE * sum(sizes.values()), set()
    for name in spared:
        if sizes.get(name, 0) <= room:
            room -= sizes.get(name, 0)
            floats.add(name)
    # onnxruntime would quantise, and coarsely, a weight between two quantised activations.
    floats |= {it.output for it in graph.layers if it.output and it.weight in floats}
    # An activation that no integer layer needs would add only noise and time.
    integer = [layer.tensors for layer in graph.layers if floats.isdisjoint(layer.tensors)]
    return (sizes.keys() - floats).union(*integer)


class _Gauge:
    """Compares quantised models with the float one, on some images."""

    def __init__(self, graph: Graph, batches: ScoringBatches) -> None:
        self.graph, self.batches = graph, batches
        self.exact = self._logits(graph.showing([]))

    def noise(self, tensors: Collection[str], seen: dict[str, Seen]) -> float:
        error = self._logits(self.graph.quantised(tensors, seen)) - self.exact
        return float(np.linalg.norm(error)) / max(float(np.linalg.norm(self.exact)), 1e-12)

    def _logits(self, model: bytes) -> Array:
        """Less each image's mean, which changes no answer."""
        logits = np.concatenate([it for (it,) in _run(model, ["logits"], self.batches)])
        centred: Array = logits - logits.mean(axis=1, keepdims=True)
        return centred
