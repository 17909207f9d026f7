import pytest
import torch

from nlp_lstm import model_folder
from nlp_lstm.tasks.lm_data import LanguageModelData


@pytest.fixture
def data(tiny_corpus):
    splits = {split: tiny_corpus / f"{split}.txt" for split in ("train", "val", "test")}
    return LanguageModelData(**splits, tokenizer={"kind": "word"}, batch_size=4, bptt=8)


@pytest.fixture
def model(data):
    torch.manual_seed(0)
    return data.build_model(embedding_size=8, hidden_size=12, dropout=0.3)


@pytest.fixture
def folder(model, tmp_path):
    model_folder.save(model, tmp_path / "model")
    return tmp_path / "model"
