"""The default translator on Multi30k beside the same model in stock PyTorch: training, and beam search."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from hydra.utils import instantiate
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence, pad_packed_sequence

import nlp_lstm
from benchmarks.command import CONF, trained
from benchmarks.stock_translator import StockTranslator
from benchmarks.timing import DTYPES, Bench, Table
from nlp_lstm.cli.overrides import compose
from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.pairs import decode_sentence, encode_sentences
from nlp_lstm.tasks.seq2seq import Translator
from nlp_lstm.tasks.seq2seq_network import SPARE_TOKENS
from nlp_lstm.training.step import TrainingStep

BATCHES, BATCH_SIZE = 12, 64


def _padded(batch: Batch) -> tuple[Any, ...]:
    """The stock model's arguments."""
    tensors, sizes = batch.tensors, batch.host["target_sizes"]
    real = (torch.arange(int(sizes[0])) < sizes[:, None]).flatten().nonzero()[:, 0]
    inputs = pad_packed_sequence(PackedSequence(tensors["inputs"], sizes))[0]
    source = PackedSequence(tensors["source"], batch.host["source_sizes"], tensors["source_rows"])
    return source, inputs, real.to(inputs.device), tensors["targets"]


def _flops(ours: Translator, batches: list[Batch]) -> int:
    """Of the products with weights, forward and backward."""
    decoder = ours.network.decoder
    by_source, by_target = (
        sum(
            weight.numel()
            for module in modules
            if module
            for weight in module.parameters()
            if weight.dim() == 2
        )
        for modules in (
            (ours.network.encoder.recurrent, decoder.key, decoder.value),
            (decoder.recurrent, decoder.own, ours.network.embedding),
        )
    )
    return 6 * sum(
        by_source * len(each.tensors["source"]) + by_target * each.global_tokens for each in batches
    )


def _training(bench: Bench, ours: Translator, settings: list[str]) -> dict[str, float]:
    config = compose(settings, CONF)
    buckets = instantiate(config.data, _convert_="all").training_batches(Shard(), seed=0)
    on_host = list(islice(buckets.epoch(0), BATCHES))
    ready = [_padded(batch.to(bench.device)) for batch in on_host]
    stock, clip = StockTranslator(ours), config.trainer.gradient_clip_val
    with ours.evaluating():
        totals = ours.step(on_host[0].to(bench.device), ()).totals
        torch.testing.assert_close(
            totals["loss"] / totals["count"], stock.eval()(*ready[0]), rtol=1e-3, atol=0
        )
    optimizer = torch.optim.AdamW(stock.train().parameters(), config.optimizer.lr, fused=True)

    def stock_steps() -> None:
        for arguments in ready:
            optimizer.zero_grad()
            with bench.autocast():
                loss = stock(*arguments)
            loss.backward()
            nn.utils.clip_grad_norm_(stock.parameters(), clip)
            optimizer.step()

    own_optimizer = instantiate(config.optimizer, _convert_="all")
    step = TrainingStep(ours.train(), own_optimizer, dtype=DTYPES[bench.precision], clip_norm=clip)
    times = bench.race(
        {"Ours": lambda: [step([batch.to(bench.device)], ()) for batch in on_host], "Stock": stock_steps}
    )
    tokens = sum(batch.global_tokens for batch in on_host)
    times["Floor"] = bench.floor(_flops(ours, on_host))
    return {name: 1e3 * tokens / milliseconds for name, milliseconds in times.items()}


def _stock_translations(ours: Translator, stock: StockTranslator, texts: list[str]) -> list[str]:
    target = ours.tokenizers.target
    sources = list(map(torch.tensor, encode_sentences(ours.tokenizers.source, texts)))
    lengths = torch.tensor([len(each) for each in sources])
    found: dict[int, list[int]] = {}
    for rows in lengths.argsort(descending=True).split(BATCH_SIZE):
        packed = pack_sequence([sources[row].to(ours.device) for row in rows])
        limits = (lengths[rows] * ours.length_ratio + SPARE_TOKENS).long().to(ours.device)
        found.update(zip(rows.tolist(), stock.search(packed, target.line_end, limits, 5), strict=True))
    return [decode_sentence(target, found[row]) for row in range(len(texts))]


def _search(bench: Bench, ours: Translator, texts: list[str]) -> dict[str, float]:
    contenders: dict[str, Callable[[], list[str]]] = {
        "Ours": lambda: [record["text"] for record in ours.predict(texts, BATCH_SIZE)],
        "Stock": partial(_stock_translations, ours, StockTranslator(ours).eval(), texts),
    }
    same = sum(map(str.__eq__, *(translate() for translate in contenders.values())))
    assert same >= 0.98 * len(texts), f"Only {same} of the two searches' translations are the same."
    return {name: 1e3 * len(texts) / time for name, time in bench.race(contenders).items()}


def translator(bench: Bench, data: Path) -> None:
    folder = data / "multi30k"
    settings = ["task=seq2seq", f"data.train=[{folder}/train.de,{folder}/train.en]", "data.val=none"]
    # One epoch gives translations of about the right length.
    with trained(bench, *settings, "trainer.max_epochs=1") as (model, command_rate):
        ours = nlp_lstm.load(model, str(bench.device)).task
    assert isinstance(ours, Translator)
    search = _search(bench, ours, (folder / "test.de").read_text(encoding="utf-8").splitlines())
    training = _training(bench, ours, settings)
    floor = training.pop("Floor")
    table = Table("The default translator on Multi30k")
    for work, rates in {"Training, target tokens/s": training, "Beam 5, sentences/s": search}.items():
        table.add(work, {**rates, "x stock": rates["Ours"] / rates["Stock"]})
    print(f"\nA first epoch through the command: {command_rate:,.0f} tokens/s. The floor: {floor:,.0f}.")
