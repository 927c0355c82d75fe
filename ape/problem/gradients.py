"""A convolution's two gradients, as convolutions of other views of its arrays. Nothing is copied."""

from dataclasses import replace

from ape.problem.convolution import Convolution, Slide
from ape.problem.transposed import Transposed


def weight_gradient(forward: Convolution) -> Convolution:
    """Return the weight's gradient, in which the result's gradient slides over the images, with the batch as channels.

    Stride and dilation change places. Doing this twice gives `forward` again.
    """
    slides, last = tuple(Slide(x.dilation, x.stride, x.before) for x in forward.slides), len(forward.slides) + 2
    a, b = forward.a.permuted((0, last, *range(2, last), 1)), forward.out.permuted((0, *range(2, last), 1, last))
    return replace(
        forward, a=a, b=b, c=None, out=forward.b.permuted((0, last - 1, *range(1, last - 1), last)), slides=slides
    )


def input_gradient(forward: Convolution) -> Transposed:
    """Return the images' gradient, plus any bias of `forward`, which must then have the images' shape."""
    arrays = forward.out, forward.b.transposed(), forward.c, forward.a
    return Transposed(*arrays, forward.algo, forward.engine, forward.override, slides=forward.slides)
