"""What a search varies unless it is told otherwise, written as on the command line."""

from omegaconf import DictConfig

_OPTIMIZERS = {
    "AdamW": [
        "optimizer.lr=tag(log,interval(1e-3,2e-2))",
        "optimizer.weight_decay=tag(log,interval(0.01,0.5))",
    ],
    "SGD": ["optimizer.lr=tag(log,interval(0.1,30.0))"],
}
# A task that is not listed has its optimizer searched.
_REGULARISATION = {
    "lm": [
        "model.dropout=interval(0.0,0.6)",
        "model.weight_dropout=interval(0.0,0.5)",
        "model.embedding_dropout=interval(0.0,0.2)",
    ],
    "sentiment": ["model.dropout=interval(0.1,0.6)", "model.embedding_dropout=interval(0.0,0.3)"],
    "tagging": ["model.dropout=interval(0.1,0.6)", "model.embedding_dropout=interval(0.0,0.5)"],
    "seq2seq": ["model.dropout=interval(0.0,0.5)", "model.label_smoothing=interval(0.0,0.2)"],
    "forecast": ["model.dropout=interval(0.0,0.5)", "model.centre=last,mean", "model.loss=mae,mse"],
    "frames": ["model.dropout=interval(0.0,0.5)", "model.embedding_dropout=interval(0.0,0.3)"],
    "transcribe": ["model.dropout=interval(0.0,0.5)", "model.embedding_dropout=interval(0.0,0.3)"],
}
_SHAPES = {
    "lm": ["model.hidden_size=256,384,512"],
    "sentiment": ["model.hidden_size=32,64,128", "model.pooling=max,mean,attention"],
    "tagging": ["model.hidden_size=64,128,256"],
    "seq2seq": ["model.hidden_size=128,256,512"],
    "forecast": ["model.hidden_size=32,64,128"],
    "frames": ["model.hidden_size=32,64,128", "model.pooling=max,mean,attention"],
    "transcribe": ["model.hidden_size=64,128,256", "model.num_layers=2,3,4"],
}


def ready_space(task: str, config: DictConfig) -> list[str]:
    optimizer = _OPTIMIZERS.get(config.optimizer._target_.rpartition(".")[2], [])
    shapes = [] if config.model.get("init_from") else _SHAPES.get(task, [])  # That model fixes the shape.
    return [*optimizer, *_REGULARISATION.get(task, []), *shapes]
