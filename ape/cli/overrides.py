"""Overruling the planner from the command line."""

import argparse
import contextlib
from collections.abc import Iterator

from ape.cli import arguments
from ape.dispatch import settings
from ape.errors import ApeValueError
from ape.native import library
from ape.planner import tuning
from ape.problem import Override


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tile overrides, for the hopper engine and the algos that can use the kernel")
    kernels = [*tuning.FIELDS, tuning.UNTUNED.kernel]
    group.add_argument("--kernel", type=str.lower, choices=kernels, help="`model` plans as for a graph, untuned")
    group.add_argument("--tile", type=arguments.tile, help="packed: ROWSxCOLUMNS of a block's tile")
    group.add_argument("--slices", type=arguments.count, help="packed: parts of k")
    group.add_argument("--width", type=arguments.count, help="streaming: the short side of a tile")
    group.add_argument("--team", type=arguments.count, help="streaming: blocks of a cluster, which share k")
    group.add_argument("--planes", type=arguments.count, help="streaming: clusters that share k")


def from_options(options: argparse.Namespace) -> Override | None:
    owners = {name: kernel for kernel, names in tuning.FIELDS.items() for name in names if getattr(options, name)}
    if not owners and options.kernel in (None, tuning.UNTUNED.kernel):
        return tuning.UNTUNED if options.kernel else None
    kernel = options.kernel or next(iter(owners.values()))
    try:
        return tuning.override_of({"kernel": kernel, **{name: getattr(options, name) for name in owners}})
    except ApeValueError as error:
        raise ApeValueError(f"The tile override is wrong: {error}.") from None


def as_flags(override: Override) -> str:
    """Return the flags with which `bench` runs this override."""
    fields = tuning.fields_of(override)
    if override.tile:
        fields["tile"] = "{}x{}".format(*override.tile)
    return " ".join(f"--{name} {value}" for name, value in fields.items())


@contextlib.contextmanager
def in_force(override: Override | None) -> Iterator[None]:
    previous, settings.override = settings.override, override
    library.forget_programs()
    try:
        yield
    finally:
        settings.override = previous
        library.forget_programs()
