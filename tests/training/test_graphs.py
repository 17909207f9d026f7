import pytest
import torch

from nlp_lstm.data.batch import Batch
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.tasks.lm_network import LanguageModelSettings
from nlp_lstm.training.graphs import GraphedStep
from nlp_lstm.training.optimizers import AdamW
from nlp_lstm.training.step import TrainingStep

pytestmark = pytest.mark.gpu
DROPOUTS = {"dropout": 0.2, "weight_dropout": 0.2, "embedding_dropout": 0.1}


def train(graphed, options, dtype):
    torch.manual_seed(0)
    task = LanguageModel(range(50), LanguageModelSettings(64, 64, 2, **DROPOUTS, **options)).cuda()
    plain = TrainingStep(task, AdamW(1e-3), dtype=dtype, clip_norm=1.0)
    step, state, losses = GraphedStep(plain) if graphed else plain, (), []
    for number in range(14):
        torch.manual_seed(number)
        tokens = torch.randint(50, (6 + number % 2, 4)).cuda()
        tensors = {
            "inputs": tokens[:-1],
            "targets": tokens[1:],
            "characters_per_token": torch.ones(()).cuda(),
        }
        plain.lr.fill_(1e-3 * (1 + number))
        state = step([Batch(tensors, 20 + number, 20, continues=number % 7 > 0)], state)
        losses.append(plain.take_totals().loss)
    assert not graphed or sum(captured is not None for captured in step._shapes.values()) == 2
    return losses


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "options", [{}, {"locked_dropout": False}, {"layer_norm": True, "recurrent_dropout": 0.2}]
)
def test_replays_take_the_same_steps_with_the_same_fresh_masks(options, dtype):
    assert train(True, options, dtype) == pytest.approx(train(False, options, dtype), rel=1e-4)
