"""What the layer tests share: random cases, and everything that a call computes as a flat list."""

import random

import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence


def parts(state):
    return list(state) if isinstance(state, tuple) else [state]


def random_sizes(seed, device):
    """Odd sizes. A GPU compiles a kernel for each width, and the interpreter is slow, so both stay modest."""
    generator = random.Random(seed)
    return {
        "input_size": generator.randint(1, 9),
        "hidden_size": generator.choice([3, 7, 16, 21, 37] if device == "cpu" else [7, 37, 64]),
        "num_layers": generator.choice([1, 2]),
        "bidirectional": generator.random() < 0.5,
        "bias": generator.random() < 0.8,
    }, [generator.randint(1, 5) for _ in range(generator.randint(1, 4))]


def results(layer, lengths, form="unsorted", with_state=True, seed=0):
    """The output and final state, and the gradients of the input, the initial state and every parameter."""
    like = next(layer.parameters())
    generator = torch.Generator().manual_seed(seed)

    def draw(*shape):
        return torch.randn(shape, generator=generator).to(like)

    padded = draw(max(lengths), len(lengths), layer.input_size).requires_grad_()
    if form in ("sorted", "unsorted"):
        lengths = sorted(lengths, reverse=True) if form == "sorted" else lengths
        sequences = [padded[:length, row] for row, length in enumerate(lengths)]
        inputs = pack_sequence(sequences, enforce_sorted=form == "sorted")
    else:
        inputs = (
            padded[:, 0] if form == "unbatched" else padded.transpose(0, 1) if layer.batch_first else padded
        )
    leading = (layer.num_layers * (1 + layer.bidirectional), *[len(lengths)] * (form != "unbatched"))
    widths = [layer.proj_size or layer.hidden_size, layer.hidden_size][: 2 if layer.mode == "LSTM" else 1]
    initial = [draw(*leading, width).requires_grad_() for width in widths] if with_state else []

    torch.manual_seed(seed)
    output, final = layer(inputs, tuple(initial) if len(initial) == 2 else initial[0] if initial else None)
    values = [output.data if isinstance(output, PackedSequence) else output, *parts(final)]
    loss = sum((value * draw(*value.shape)).sum() for value in values)
    return [*values, *torch.autograd.grad(loss, [padded, *initial, *layer.parameters()])]


def assert_same(found, expected, tolerance=2e-5):
    """Relative to each tensor's norm. NaN never passes."""
    assert [value.shape for value in found] == [value.shape for value in expected]
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        ours, theirs = ours.detach().cpu().double(), theirs.detach().cpu().double()
        error, size = (ours - theirs).norm(), theirs.norm()
        assert error <= tolerance * (size + 0.01), f"result {number} is off by {error:.2e} of {size:.2e}"


def randomized(layer):
    """Gains of one and peepholes of zero would hide mistakes."""
    with torch.no_grad():
        for parameter in layer.parameters():
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter) * 0.3)
    return layer
