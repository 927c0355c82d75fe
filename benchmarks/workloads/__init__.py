"""Seventeen ordinary PyTorch programs: mostly other people's models as they come, with random weights.

Each function builds one in a `Setting` and returns its step: inference, or forward and backward with no optimizer.
They need the `programs` extra.
"""

from collections.abc import Callable
from functools import partial

from benchmarks.setting import Setting
from benchmarks.workloads import language, science, vision
from benchmarks.workloads.steps import Step

PROGRAMS: dict[str, Callable[[Setting], Step]] = {
    "gpt2": language.gpt2,
    "llama": language.llama,
    "llama_ckpt": partial(language.llama, checkpoints=True),
    "generate1": partial(language.generate, batch=1),
    "generate16": partial(language.generate, batch=16),
    "whisper": language.whisper,
    "lstm": language.lstm,
    "vit_b": vision.vit,
    "resnet50": partial(vision.of_torchvision, name="resnet50"),
    "convnext_t": partial(vision.of_torchvision, name="convnext_tiny"),
    "mobilenet_v3": partial(vision.of_torchvision, name="mobilenet_v3_large"),
    "unet3d": vision.unet3d,
    "e3nn_forces": science.forces,
    "graphsage": science.graphsage,
    "exact_gp": science.exact_gp,
    "fno": science.fno,
    "cdist_knn": science.nearest_neighbours,
}
