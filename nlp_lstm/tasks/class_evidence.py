"""What counting alone says about a text's class, for the classifier to read and to correct.

These are the log-count ratios of naive Bayes, for each token and for the pair that it ends. Embeddings need
many examples to learn the same, and overfit rare words on the way.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.data.labelled_texts import LabelledTexts
from nlp_lstm.kernels.engine import is_transformed
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.nn.linear import Linear
from nlp_lstm.nn.pooling import sum_rows

# Imagined occurrences in each class, which draw a rare word's evidence towards none.
_SMOOTHING = 2.0
# The deviation of what a log ratio of 1 adds to an embedding, at first.
_SPREAD = 0.5
# Counts in each of the two tables, which bounds the model's size. Past it, more entries share a row.
_MOST_COUNTS = 1 << 22
_PAIR_ROWS_PER_TOKEN = 4
PAIR_MULTIPLIER = 1_000_003
_TEXTS_PER_BATCH = 1024
_RATIOS_PER_THREAD = 2000
# A token that occurs this often has half of its embedding let through.
_OCCURRENCES_FOR_HALF = 1000


def evidence_rows(vocabulary_size: int, classes: int, training_tokens: int) -> tuple[int, int]:
    """The sizes of the tables for tokens and for hashed pairs."""
    most = _MOST_COUNTS // classes
    return min(vocabulary_size, most), min(_PAIR_ROWS_PER_TOKEN * training_tokens, most)


def embedding_gates(token_counts: np.ndarray) -> Tensor:
    """[V] factors for new embeddings, which leave the rare tokens to their counts."""
    return torch.from_numpy(token_counts / (token_counts + _OCCURRENCES_FOR_HALF))


class ClassEvidence(nn.Module):
    # [token rows + pair rows, classes]: the training texts of each class that hold each token or pair.
    counts: Tensor
    # [classes]: each one's share of all the counts.
    shares: Tensor

    def __init__(self, rows: tuple[int, int], classes: int, size: int) -> None:
        super().__init__()
        self.rows = rows
        self.register_buffer("counts", torch.zeros(sum(rows), classes))
        self.register_buffer("shares", torch.full((classes,), 1 / classes))
        self.gains = nn.Parameter(torch.ones(2))
        self.projection = Linear(2 * classes, size, bias=False)
        nn.init.normal_(self.projection.weight, std=_SPREAD * classes**-0.5)

    def forward(self, tokens: PackedSequence, counted_as: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """What to add to the embeddings [N, size] and to the logits [B, classes].

        Training texts give their labels [B] as `counted_as`, and are left out of the counts. Each would
        otherwise read its label off its own rare words, and the model would learn to trust those too much.
        """
        fused = self.counts.is_cpu and self.counts.dtype == torch.float32 and not is_transformed()
        look_up = self._look_up_in_kernel if fused else self.look_up
        ratios, votes = look_up(tokens.data, Layout.of(tokens), counted_as)
        return self.projection(ratios), (votes * self.gains.unsqueeze(1)).sum(1)

    def look_up(self, ids: Tensor, layout: Layout, counted_as: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each token's log ratios [N, 2 * classes], and each text's votes [B, 2, classes]."""
        counts = functional.embedding(self._rows(ids, layout), self.counts)  # [N, 2, classes]
        if counted_as is not None:
            own = counted_as[layout.row_of_token].view(-1, 1, 1).expand(-1, 2, 1)
            counts.scatter_add_(2, own, counts.new_full(own.shape, -1.0)).clamp_(min=0)
        ratios = self.log_ratios(counts).flatten(1)
        # Neighbouring words repeat each other, so a plain sum would be far too sure of a long text.
        votes = sum_rows(ratios, layout) * layout.lengths[:, None].rsqrt()
        return ratios, votes.unflatten(1, (2, -1))

    def _look_up_in_kernel(
        self, ids: Tensor, layout: Layout, counted_as: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`look_up` takes some thirty operations, which cost more than the layer does."""
        from nlp_lstm.kernels.cpu.team import available_workers, launch  # A GPU can do without llvmlite.

        counts, imagined = self.counts, self._imagined()
        ids, classes = ids.long().contiguous(), counts.shape[1]
        labels = None if counted_as is None else counted_as.long().contiguous()
        ratios, votes = (
            counts.new_empty(layout.tokens, 2 * classes),
            counts.new_empty(layout.rows, 2, classes),
        )
        arguments = [ids.data_ptr(), 0 if labels is None else labels.data_ptr(), layout.address, layout.steps]
        arguments += [
            layout.rows,
            classes,
            counts.data_ptr(),
            imagined.data_ptr(),
            *self.rows,
            PAIR_MULTIPLIER,
        ]
        workers = available_workers(ratios.numel(), _RATIOS_PER_THREAD)
        launch("evidence.look_up", workers, [*arguments, ratios.data_ptr(), votes.data_ptr()])
        return ratios, votes

    def _imagined(self) -> Tensor:
        shares = self.shares
        return _SMOOTHING * shares.shape[0] * shares

    def log_ratios(self, counts: Tensor) -> Tensor:
        """For rows of counts [..., classes]."""
        ratios = (counts / self._imagined()).log1p()
        return ratios - ratios.mean(-1, keepdim=True)

    def add_counts(self, examples: LabelledTexts) -> None:
        """Count a training split, beside whatever a model that goes on training has counted before."""
        new, order = torch.zeros_like(self.counts), np.argsort(-examples.texts.lengths)
        for chosen in np.split(order, range(_TEXTS_PER_BATCH, len(order), _TEXTS_PER_BATCH)):
            tokens = PackedSequence(*examples.texts.pack(chosen))
            layout = Layout.of(tokens)
            held = (layout.row_of_token[:, None] * len(new) + self._rows(tokens.data, layout)).unique()
            labels = torch.from_numpy(examples.labels[chosen])[held // len(new)]
            new.index_put_((held % len(new), labels), torch.ones(()), accumulate=True)
        # Where one split contains the other, adding them would count texts twice.
        nested = (new <= self.counts).all() or (self.counts <= new).all()
        self.counts.copy_(self.counts.maximum(new) if nested else self.counts + new)
        totals = self.counts.sum(0).clamp(min=1)
        self.shares.copy_(totals / totals.sum())

    def _rows(self, ids: Tensor, layout: Layout) -> Tensor:
        """[N, 2]: the row of each token, and that of the pair which it ends."""
        token_rows, pair_rows = self.rows
        earlier = ids[layout.earlier_token]
        pairs = torch.cat([ids.new_zeros(layout.rows), earlier + 1]) * PAIR_MULTIPLIER + ids
        return torch.stack([ids % token_rows, token_rows + pairs % pair_rows], 1)
