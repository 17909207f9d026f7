"""The one-launch generation step against the layers that it stands for."""

import pytest
import torch
from tiny_models import language_model

from nlp_lstm.cells.equations import CELLS
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.kernels.single_sequence import SingleSequence
from nlp_lstm.tasks.lm_generation import stepper
from nlp_lstm.tasks.lm_prepared import PreparedReader


@pytest.mark.parametrize(
    "settings",
    [
        *({"cell": cell, "num_layers": 2} for cell in CELLS),
        {"layer_norm": True, "hidden_size": 8},
        {"tie_embeddings": False, "final_norm": False, "scale_embeddings": False},
        {"num_layers": 3, "last_hidden_size": 5},
        # Wide enough for two threads to share each product.
        {"kind": "bpe", "embedding_size": 300, "hidden_size": 270},
    ],
    ids=str,
)
@torch.no_grad()
def test_the_fused_step_gives_the_logits_of_the_network(settings, set_threads, monkeypatch):
    set_threads(2)
    network, fused = (language_model(backend=name, **settings).network for name in ("reference", "auto"))
    tokens, launches = torch.tensor([3, 1, 4, 1, 5, 9, 2])[:, None], []
    call = SingleSequence.__call__
    monkeypatch.setattr(SingleSequence, "__call__", lambda *arguments: launches.append(1) or call(*arguments))
    step = stepper(fused, network(tokens[:2])[2])
    found = [
        torch.from_numpy(step(int(token), place == 5)) for place, token in enumerate(tokens) if place >= 2
    ]
    features = torch.cat([network(tokens[:5])[0][2:], network(tokens[5:])[0]])
    torch.testing.assert_close(torch.stack(found), network.logits(features[:, 0]), atol=1e-4, rtol=1e-4)
    assert len(launches) == 5 * len(fused.readers[0].stacks)

    reader = PreparedReader(fused, (), most_steps=40)
    for length in (84, 2, 42):
        line = torch.arange(length) * 7 % 10
        scores = network.logits(network(line[:-1, None])[0][:, 0]).log_softmax(1).gather(1, line[1:, None])
        assert reader.log_probability(line.tolist()) == pytest.approx(float(scores.sum()), rel=1e-4)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_every_backend_draws_the_same_text_from_the_present_weights(bidirectional):
    models = [language_model(backend=name, bidirectional=bidirectional) for name in ("reference", "auto")]
    texts = []
    for _ in range(2):
        texts.append({model.generate("We saw", 80, Sampling(seed=0)) for model in models})
        for model in models:
            model.network.readers[0].recurrent.weight_hh_l0.data *= -1
    assert len(texts[0]) == len(texts[1]) == 1 and texts[0] != texts[1]
    assert "\n" in texts[0].pop()
