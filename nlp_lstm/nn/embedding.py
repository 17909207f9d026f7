"""Token embeddings."""

from torch import Tensor, nn

from nlp_lstm.nn.dropout import check_probability, dropout_mask


class TokenEmbedding(nn.Embedding):
    """An embedding table whose dropout removes whole tokens: every occurrence of one in a call, or none."""

    # While this is a list, the table is left out of the graph, and each call adds its tokens and their vectors here.
    # The owner then adds up the gradient, without the table of zeros that autograd makes for each call.
    lookups: list[tuple[Tensor, Tensor]] | None = None

    def __init__(self, vocabulary_size: int, size: int, dropout: float = 0.0) -> None:
        super().__init__(vocabulary_size, size)
        self.dropout = check_probability("dropout", dropout)

    def forward(self, input: Tensor) -> Tensor:
        vectors = super().forward(input)
        if self.lookups is not None and vectors.requires_grad:
            vectors = vectors.detach().requires_grad_()
            self.lookups.append((input, vectors))
        if not self.training or not self.dropout:
            return vectors
        return (
            vectors
            * dropout_mask((self.num_embeddings, 1), self.dropout, vectors.dtype, vectors.device)[input]
        )
