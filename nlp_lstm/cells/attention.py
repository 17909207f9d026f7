"""The equations of an attending decoder, for one unit. Like a cell's, they serve tensors and symbols."""

from nlp_lstm.cells.equations import Value


def score_term(query: Value, key: Value, vector: Value | None) -> Value:
    """Summed over the units, it scores a source position: as Bahdanau et al. with a `vector`, else as Luong."""
    return query * key if vector is None else vector * (query + key).tanh()


def attentional(own: Value, context: Value) -> Value:
    """What predicts the next token, from projections of the decoder's output and of what it attended to."""
    return (own + context).tanh()
