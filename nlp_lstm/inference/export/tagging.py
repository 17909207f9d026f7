"""The tagger in ONNX, with the CRF's search for the best path."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

from nlp_lstm.data.batch import Shard
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.data.word_batches import WORD_END, EncodedSentences
from nlp_lstm.inference.export.exporter import Comparison, Exporter, Run, padded_inputs
from nlp_lstm.inference.export.graph import DOUBLE, FLOAT, INT64, Graph, Value
from nlp_lstm.inference.export.layers import embed_tokens, sum_steps
from nlp_lstm.inference.export.recurrence import Padded, recur
from nlp_lstm.nn import CRF
from nlp_lstm.tasks.tagging import Tagger


class TaggerExporter(Exporter[Tagger]):
    def graphs(self, int8: bool) -> dict[str, Graph]:
        graph, network, fitted = Graph(int8), self.task.network, self.task.vocabularies
        tokens = graph.input("tokens", INT64, ["batch", "length", "subwords"])
        token_counts = graph.input("token_counts", INT64, ["batch", "length"])
        characters = graph.input("characters", INT64, ["batch", "length", "spelling"])
        character_counts = graph.input("character_counts", INT64, ["batch", "length"])
        lengths = graph.input("lengths", INT64, ["batch"])

        # Every place in the batch is a word of its own, W = T * B, and padding is words of nothing.
        sentences = Padded.of(token_counts, lengths, 0)
        subwords = Padded.of(_by_word(tokens), sentences.ids.reshape(-1), fitted.tokenizer.line_end)
        vectors = embed_tokens(network.encoder, subwords.ids)
        embedded = sum_steps(vectors, subwords) / subwords.lengths.op("Max", 1).to(FLOAT).unsqueeze(1)

        counts = Padded.of(character_counts, lengths, 0).ids.reshape(-1)
        spellings = _both_ends(Padded.of(_by_word(characters), counts, fitted.characters.line_end))
        letters = graph.apply(network.characters.embedding, spellings.ids)
        _, (hidden, *_) = recur(network.characters.recurrent, letters, spellings)  # [2, W, H]
        words = graph.cat([embedded, hidden.permute(1, 0, 2).reshape(0, -1)], 1)

        words = words.op("Reshape", graph.cat([sentences.ids.op("Shape"), [-1]], 0))
        scores = graph.apply(network.output, recur(network.encoder.recurrent, words, sentences)[0])
        tags = scores.argmax(2) if self.task.crf is None else _best_path(self.task.crf, scores, sentences)
        graph.output("tags", tags.where(sentences.real, -1).permute(1, 0), INT64, ["batch", "length"])
        graph.output("scores", scores.permute(1, 0, 2), FLOAT, ["batch", "length", len(fitted.tags.labels)])
        return {"model": graph}

    def facts(self) -> dict[str, Any]:
        return {"scheme": self.task.tags.scheme, "output": "softmax" if self.task.crf is None else "crf"}

    def compare(self, run: Run, lengths: Sequence[int], random: np.random.Generator) -> Iterator[Comparison]:
        fitted = self.task.vocabularies

        def word() -> str:
            """A known one, or one that is spelt at random."""
            known = random.random() < 0.7
            source = fitted.tokenizer if known else fitted.characters
            return source.decode(random.integers(len(source), size=1 if known else 30).tolist()).strip()

        sentences = [[word() for _ in range(length)] for length in lengths]
        found = run("model", tagger_inputs(sentences, fitted.tokenizer, fitted.characters))
        scores, tags = (
            pack_padded_sequence(found[name], list(lengths), batch_first=True) for name in ("scores", "tags")
        )
        encoded = EncodedSentences(sentences, fitted.tokenizer, fitted.characters)
        yield "scores", scores.data, self.task.network(encoded.collate(np.arange(len(lengths)), Shard())).data
        # From the export's own scores, as rounding may turn a near tie between two paths.
        yield "tags", tags.data, self.task.decode(scores)


def tagger_inputs(
    sentences: Sequence[Sequence[str]], tokenizer: Tokenizer, characters: Tokenizer
) -> dict[str, Tensor]:
    lengths = [len(sentence) for sentence in sentences]
    inputs = {"lengths": torch.tensor(lengths)}
    for name, encoder, space in (("token", tokenizer, " "), ("character", characters, "")):
        words = encoder.encode_batch([space + word for sentence in sentences for word in sentence])
        # One more row, so that the last axis is never empty.
        padded = padded_inputs([torch.tensor(ids, dtype=torch.int64) for ids in (*words, [0])])
        for key, values in ((f"{name}s", padded["tokens"]), (f"{name}_counts", padded["lengths"])):
            inputs[key] = pad_sequence(list(values[:-1].split(lengths)), batch_first=True)
    return inputs


def _by_word(ids: Value) -> Value:
    """[T * B, size] from [B, T, size]."""
    return ids.permute(1, 0, 2).op("Flatten", axis=2)


def _both_ends(spellings: Padded) -> Padded:
    """The characters that the tagger reads: all but the middle of a long word."""
    lengths = spellings.lengths.op("Min", 2 * WORD_END)
    places = spellings.ids.positions(0).slice(0, 0, 2 * WORD_END).unsqueeze(1)
    places = places.where(places < WORD_END, places + (spellings.lengths - lengths))
    return Padded(spellings.ids.op("GatherElements", places), lengths).never_empty()


def _best_path(crf: CRF, scores: Value, sentences: Padded) -> Value:
    """Tags [T, B] for scores [T, B, K], by Viterbi's search in float64."""
    graph, table = scores.graph, crf.table()
    scores = scores.to(DOUBLE)
    first = scores.positions(0) < 1
    own = graph.constant(np.arange(len(table) - 1))

    def forwards(best: Value, score: Value, real: Value, is_first: Value) -> list[Value]:
        paths = best.unsqueeze(2) + table[:-1, :-1]  # [B, earlier tag, tag]
        reached = score + graph.constant(table[-1, :-1]).where(is_first, paths.amax(1))
        return [reached.where(real, best), paths.argmax(1).where(real, own)]

    def backwards(tag: Value, earlier: Value) -> list[Value]:
        return [earlier.op("GatherElements", tag, axis=1), tag]

    best, earlier = graph.scan(forwards, [scores.select(0, 0)], [scores, sentences.real.unsqueeze(2), first])
    last = (best + table[:-1, -1]).argmax(1).unsqueeze(1)
    return graph.scan(backwards, [last], [earlier], reverse=True)[1].select(2, 0)
