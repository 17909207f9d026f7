"""The default classifier beside a stock packed `nn.LSTM` script with the same model, tokens and buckets.

On a CPU the backward pass of a packed `nn.LSTM` takes time that grows with the square of the length, which is
most of the difference on long texts.
"""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from hydra.utils import instantiate
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_sequence, pad_packed_sequence

from benchmarks.command import CONF
from benchmarks.timing import DTYPES, Bench, Table
from nlp_lstm.cli.overrides import compose
from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.labelled_sources import Columns, read_texts
from nlp_lstm.data.text_files import DEFAULT_ENCODING
from nlp_lstm.tasks.sentiment import Classifier
from nlp_lstm.training.graphs import GraphedStep
from nlp_lstm.training.step import TrainingStep

# Below the data folder: the training file, and how many of its batches and texts one round takes.
CASES = {"sst2/train.tsv": (40, 2048), "imdb_sample/train.csv.gz": (6, 512)}
# The stock script predicts with whichever is faster.
STOCK_BATCH_SIZES = (32, 256)


class StockClassifier(nn.Module):
    """Fused AdamW in a bare loop, which is handed its batches already packed and never reads a value back."""

    def __init__(self, bench: Bench, ours: Classifier, lr: float, clip: float) -> None:
        super().__init__()
        self.bench, self.clip = bench, clip
        self.settings, self.tokenizer, self.names = ours.settings, ours.tokenizer, ours.labels.names
        table = ours.encoder.embedding.weight.detach() * self.settings.embedding_scale
        self.embedding = nn.Embedding.from_pretrained(table, freeze=False)
        # These few look-ups are plain PyTorch already.
        assert ours.evidence is not None
        self.evidence, self.gates = deepcopy(ours.evidence), ours.embedding_gates[:, None]
        self.lstm = nn.LSTM(self.settings.embedding_size, self.settings.hidden_size, bidirectional=True)
        self.lstm.load_state_dict(ours.encoder.recurrent.state_dict())
        self.output = nn.Linear(2 * self.settings.hidden_size, len(self.names))
        self.output.load_state_dict(ours.output.state_dict())
        self.to(bench.device)
        self.optimizer = torch.optim.AdamW(self.parameters(), lr, fused=True)

    def forward(self, packed: PackedSequence, labels: Tensor | None = None) -> Tensor:
        tokens, rate = packed.data.to(self.bench.device), self.settings.dropout
        hints, votes = self.evidence(PackedSequence(tokens, packed.batch_sizes), labels)
        vectors = hints.addcmul(self.embedding(tokens), self.gates[tokens])
        output, _ = self.lstm(PackedSequence(functional.dropout(vectors, rate, self.training), *packed[1:]))
        pooled = pad_packed_sequence(output, padding_value=-torch.inf)[0].max(0).values
        return self.output(functional.dropout(pooled, rate, self.training)) + votes

    def fit(self, batches: list[Batch]) -> None:
        for batch in batches:
            self.optimizer.zero_grad()
            with self.bench.autocast():
                labels = batch.tensors["labels"]
                logits = self(PackedSequence(batch.tensors["tokens"], batch.host["batch_sizes"]), labels)
                loss = functional.cross_entropy(logits, labels)
            loss.backward()
            nn.utils.clip_grad_norm_(self.parameters(), self.clip)
            self.optimizer.step()

    @torch.inference_mode()
    def predict(self, texts: list[str], batch_size: int) -> list[list[float]]:
        self.eval()
        ids = [torch.tensor(each) for each in self.tokenizer.encode_batch(texts)]
        order = torch.tensor([len(each) for each in ids]).argsort(descending=True)
        logits = [
            self(pack_sequence([ids[index] for index in rows.tolist()])) for rows in order.split(batch_size)
        ]
        self.train()
        return torch.cat(logits).cpu()[order.argsort()].softmax(1).tolist()


def _rows(
    bench: Bench, path: Path, batch_count: int, text_count: int
) -> Iterator[tuple[str, dict[str, float]]]:
    config = compose(["task=sentiment", f"data.train={path}"], CONF)
    data = instantiate(config.data, _convert_="all")
    ours = data.build_model(**instantiate(config.model, _convert_="all")).to(bench.device)
    clip = config.trainer.gradient_clip_val
    stock = StockClassifier(bench, ours, config.optimizer.lr, clip)

    texts = list(islice(read_texts(path, DEFAULT_ENCODING, Columns()), text_count))
    predict = partial(ours.eval().predict, texts, ours.prediction_batch_size)
    answers = [list(record["probabilities"].values()) for record in predict()]
    np.testing.assert_allclose(answers, stock.predict(texts, 32), atol=1e-3, err_msg="The two models differ.")
    stocks = {str(size): partial(stock.predict, texts, size) for size in STOCK_BATCH_SIZES}
    times = bench.race({"Ours": lambda: list(predict()), **stocks})
    best = {"Ours": times.pop("Ours"), "Stock": min(times.values())}
    yield "prediction from text", _rates(sum(map(len, ours.tokenizer.encode_batch(texts))), best)

    optimizer = instantiate(config.optimizer, _convert_="all")
    step = GraphedStep(TrainingStep(ours.train(), optimizer, dtype=DTYPES[bench.precision], clip_norm=clip))
    buckets = data.training_batches(Shard(), seed=0)

    def batches() -> Iterator[Batch]:
        return (batch.to(bench.device) for batch in islice(buckets.epoch(0), batch_count))

    ready = list(batches())
    times = bench.race(
        {"Ours": lambda: [step([each], ()) for each in batches()], "Stock": lambda: stock.fit(ready)}
    )
    yield "training", _rates(sum(batch.global_tokens for batch in ready), times)


def _rates(tokens: int, times: dict[str, float]) -> dict[str, float]:
    rates = {name: 1e3 * tokens / milliseconds for name, milliseconds in times.items()}
    return {**rates, "x stock": rates["Ours"] / rates["Stock"]}


def classifier(bench: Bench, folder: Path) -> None:
    table = Table("The default classifier (tokens a second)")
    for name, counts in CASES.items():
        for work, figures in _rows(bench, folder / name, *counts):
            table.add(f"{Path(name).parent}, {work}", figures)
    table.close()
