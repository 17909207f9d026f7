"""A language model on a CPU with its weights packed once, for many short calls on one sequence."""

import numpy as np
import torch

from nlp_lstm.kernels.engine import engine_obstacle
from nlp_lstm.kernels.softmax_loss import log_normalizers
from nlp_lstm.tasks.base import State
from nlp_lstm.tasks.lm_network import LanguageNetwork


def can_prepare(network: LanguageNetwork) -> bool:
    weight = network.output_weight
    fusable = weight.dtype == torch.float32 and not engine_obstacle("numba", weight)
    return fusable and network.readers[0].recurrent.backend in ("auto", "numba")


class PreparedReader:
    """The forward direction, with the weights as they are now. It goes on from the `state` of one row."""

    def __init__(self, network: LanguageNetwork, state: State, most_steps: int) -> None:
        from nlp_lstm.kernels.single_sequence import SingleSequence  # A GPU can do without llvmlite.

        reader, self._sequences, self._most_steps = network.readers[0], [], most_steps
        for stack, own in reader.share_out(state):
            is_last = stack is reader.stacks[-1]
            sequence = SingleSequence(
                stack.step,
                [stack.layer_weights(layer)[0] for layer in range(stack.num_layers)],
                list(reader.norm.parameters()) if is_last else [],
                [*reader.projection.parameters(), network.output_weight] if is_last else [],
                most_steps,
            )
            if own:
                sequence.hidden.copy_(own[0][0])
                sequence.memory.copy_(own[-1][0])
            self._sequences.append(sequence)
        self._table, self._scale = network.embedding.weight.detach().numpy(), network.embedding_scale
        self._bias = network.output_bias.detach().numpy()

    def logits(self, tokens: list[int], afresh: bool) -> np.ndarray:
        """[T, V], after each of up to `most_steps` tokens. The next call overwrites them."""
        rows = self._table.take(tokens, 0) * self._scale
        for sequence in self._sequences:
            rows = sequence(rows, afresh)
        rows += self._bias
        return rows

    def log_probability(self, line: list[int]) -> float:
        """Of all tokens but the first, from a blank state."""
        total = 0.0
        for begin in range(0, len(line) - 1, self._most_steps):
            piece = line[begin : begin + self._most_steps + 1]
            logits = self.logits(piece[:-1], afresh=not begin)
            scores = (
                logits[np.arange(len(logits)), piece[1:]] - log_normalizers(torch.from_numpy(logits)).numpy()
            )
            total += sum(scores.tolist())
        return total
