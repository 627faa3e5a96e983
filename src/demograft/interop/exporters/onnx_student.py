"""A student's network as nodes of an ONNX graph, from its raw frames on."""

from typing import Any

import numpy as np
from torch import nn

from demograft.interop.exporters.onnx_graph import Graph
from demograft.policies.senses import overlaps
from demograft.policies.student import Student
from demograft.policies.student_network import CONTRAST, FEATURES, MID_GREY
from demograft.trajectories.frames import Size


def chunk_actions(graph: Graph, student: Student, observation: Any) -> list[Any]:
    """Add an input for each camera, and return the action of each step of the chunk."""
    senses, network = student.senses, student.network
    parts = []
    for (camera, size), encoder in zip(senses.cameras.items(), network.cameras.children()):
        frames = graph.input(f"pixels.{camera}", 3, np.uint8, size).astype(np.float32)
        images = _shrunk(frames.op("Transpose", perm=[0, 3, 1, 2]), size, senses.shrunk(camera))
        parts.append(_apply(encoder, (images - MID_GREY) / CONTRAST).reshape(-1, FEATURES))
    if senses.state:
        parts.append(_apply(network.state, student.standardise(observation)[:, student.seen]))
    outputs = _apply(network.output, _apply(network.trunk, np.hstack(parts)))
    return [student.choose(step, step, None).action for step in np.split(outputs, senses.chunk)]


def _shrunk(images: Any, size: Size, smaller: Size) -> Any:
    """`shrink`, for images whose channels come first."""
    if size == smaller:
        return images
    down, across = map(overlaps, smaller, size)
    return (down @ images @ across.T / (down[0].sum() * across[0].sum())).op("Round")


def _apply(module: nn.Module, x: Any) -> Any:
    own = [each.numpy() for each in module.state_dict().values() if each.is_floating_point()]
    match module:
        case nn.Sequential():
            for layer in module:
                x = _apply(layer, x)
            return x
        case nn.Conv2d():
            return x.op("Conv", *own, strides=module.stride, pads=module.padding * 2)
        case nn.BatchNorm2d():
            return x.op("BatchNormalization", *own, epsilon=module.eps)
        case nn.LayerNorm():
            return x.op("LayerNormalization", *own, epsilon=module.eps)
        case nn.Linear():
            return x.op("Gemm", *own, width=module.out_features, transB=1)
    return x.op({nn.ReLU: "Relu", nn.Flatten: "Flatten"}[type(module)])
