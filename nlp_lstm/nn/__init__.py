"""Layers. They need only torch, NumPy and the backend in use."""

from nlp_lstm.kernels.backends import BACKENDS
from nlp_lstm.kernels.softmax_loss import linear_cross_entropy, target_log_probabilities
from nlp_lstm.nn.crf import CRF
from nlp_lstm.nn.decoder import AttentionDecoder
from nlp_lstm.nn.dropout import SequenceDropout
from nlp_lstm.nn.embedding import TokenEmbedding
from nlp_lstm.nn.pooling import Pooling
from nlp_lstm.nn.recurrent import CELL_NAMES, GRU, LSTM, RNN, recurrent_layer
from nlp_lstm.nn.self_attention import SelfAttention
from nlp_lstm.nn.stack import RecurrentStack

__all__ = [
    "BACKENDS",
    "CELL_NAMES",
    "CRF",
    "GRU",
    "LSTM",
    "RNN",
    "AttentionDecoder",
    "Pooling",
    "RecurrentStack",
    "SelfAttention",
    "SequenceDropout",
    "TokenEmbedding",
    "linear_cross_entropy",
    "recurrent_layer",
    "target_log_probabilities",
]
