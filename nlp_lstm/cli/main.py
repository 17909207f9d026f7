"""The `nlp-lstm` command. Nothing here imports torch before the arguments have been accepted."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import nlp_lstm
from nlp_lstm.cli.overview import OverviewParser
from nlp_lstm.cli.process import importing, run_as_process
from nlp_lstm.data.text_files import DEFAULT_ENCODING, decode_stream, split_lines
from nlp_lstm.errors import UserError

if TYPE_CHECKING:
    from nlp_lstm.inference.model import Model

_EXAMPLES = """examples:
  nlp-lstm generate runs/my-run/model --prompt "Once upon a time"
  nlp-lstm predict runs/my-run/model lines.txt
  nlp-lstm predict runs/my-run/model reviews.csv --text-column review
  nlp-lstm evaluate runs/my-run/model test.txt
  nlp-lstm evaluate runs/my-run/model test.de test.en --beam-size 10
  nlp-lstm export runs/my-run/model onnx --int8

COMMAND --help lists a command's options. Models come from nlp-lstm-train, which takes what follows:
  nlp-lstm-train task=sentiment data.train=reviews.csv run_dir=runs/my-run"""


def main(arguments: Sequence[str] | None = None) -> int:
    typed = sys.argv[1:] if arguments is None else arguments
    parser = _parser()
    if typed and typed[0] in ("train", "tune"):
        parser.error(f"that is a command of its own: nlp-lstm-{typed[0]}")
    options = vars(parser.parse_args(typed or ["--help"]))
    command = options.pop("command")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # For pipes and files, in any locale.
    try:
        with importing():
            model = nlp_lstm.load(options.pop("model"), options.pop("device"))
        if columns := {
            role: options.pop(role) for role in ("text_column", "label_column") if role in options
        }:
            model.use_columns(**columns)
        command(model, **options)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would report the pipe again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return 0


def _generate(model: "Model", **options: Any) -> None:
    print(model.generate(**options), flush=True)


def _predict(model: "Model", file: str = "-", encoding: str = DEFAULT_ENCODING, **options: Any) -> None:
    if file == "-":
        assert isinstance(sys.stdin.buffer, io.BufferedIOBase)
        inputs = split_lines(decode_stream(sys.stdin.buffer, encoding, "standard input"))
        if sys.stdin.isatty():
            print("Type an input on each line. Ctrl-D ends.", file=sys.stderr)
            options["batch_size"] = 1  # Answer each line as it is typed.
    elif " " in file and not Path(file).suffix and os.sep not in file and not os.path.lexists(file):
        raise UserError(f"There is no file {file}. To give a text: echo TEXT | nlp-lstm predict MODEL")
    else:
        inputs = model.read_inputs(file, encoding=encoding, source_column=options.get("source_column"))
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for record in model.predict_lazily(_answered_before_reading_on(inputs), **options):
        sys.stdout.write(f"{encode(record)}\n")
    sys.stdout.flush()


def _answered_before_reading_on(inputs: Iterable[Any]) -> Iterator[Any]:
    """The next input may be long in coming, or may wait for an answer that is still in the buffer."""
    for each in inputs:
        yield each
        sys.stdout.flush()


def _evaluate(model: "Model", files: list[str], **options: Any) -> None:
    print(json.dumps(model.evaluate(*files, **options)), flush=True)
    for metric, signature in model.signatures.items():
        print(f"{metric} signature: {signature}", file=sys.stderr)


def _inspect(model: "Model", text: str, out: str) -> None:
    model.inspect(text, out)
    print(f"The picture is in {out}", file=sys.stderr)


def _export(model: "Model", out: str, **options: Any) -> None:
    description = model.export(out, **options)
    print(json.dumps(description), flush=True)
    check = description["check"]
    verdict = f"In ONNX Runtime it matches the model to {check['largest_difference']:.0e}"
    if "int8_relative_error" in check:
        verdict += f" in fp32, and int8 changes its outputs by {check['int8_relative_error']:.1%}"
    print(f"Wrote {out}. {verdict}.", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = OverviewParser(prog="nlp-lstm", description="Use a trained model.", epilog=_EXAMPLES)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=argparse.ArgumentParser)

    def add_command(name: str, function: object, summary: str) -> argparse.ArgumentParser:
        # Options that are left out are not passed on, so the defaults are those of the Python interface.
        command = commands.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        command.set_defaults(command=function)
        command.add_argument("model", metavar="MODEL", help="a model folder, such as runs/my-run/model")
        command.add_argument("--device", default="cpu", help="cpu (the default), cuda, cuda:1, ...")
        return command

    generate = add_command("generate", _generate, "continue a prompt with a language model")
    generate.add_argument("--prompt", metavar="TEXT", help="the text to continue (default: none)")
    generate.add_argument("--max-tokens", type=int, metavar="N", help="new tokens (default: 200)")
    _add_sampling(generate.add_argument, temperature=0.8)

    predict = add_command("predict", _predict, "write one line of JSON for every line or row of input")
    predict.add_argument("file", metavar="FILE", nargs="?", default="-", help="default: standard input")

    evaluate = add_command("evaluate", _evaluate, "write the metrics on held-out data as JSON")
    evaluate.add_argument(
        "files", metavar="FILE", nargs="+", help="files or folders; to translate, source then target"
    )

    inspect = add_command("inspect", _inspect, "draw the gates and the state, or the attention, over a text")
    inspect.add_argument(
        "--text", "--input", required=True, help="a text; values to forecast; or a file of series or frames"
    )
    inspect.add_argument("--out", required=True, metavar="PICTURE.png", help="the file to write")

    export = add_command("export", _export, "write the model as ONNX, and check it in ONNX Runtime")
    export.add_argument("out", metavar="OUT", help="a new folder, or an earlier export to replace")
    export.add_argument(
        "--int8", action="store_true", help="8-bit weights: a quarter of the size, less exact"
    )

    for command in (predict, evaluate):
        command.add_argument("--batch-size", type=int, metavar="N", help="affects only speed and memory")
        command.add_argument("--encoding", help=f"of the input (default: {DEFAULT_ENCODING})")
        command.add_argument("--text-column", metavar="NAME", help="of a table (default: as in training)")
        series = command.add_argument_group("forecasting", "For a table that leaves these open.").add_argument
        series("--decimal", metavar="MARK", help="point or comma")
        series("--date-order", metavar="ORDER", help="dmy, mdy or ymd")
    evaluate.add_argument("--label-column", metavar="NAME", help="of a table (default: as in training)")
    _add_translation(predict, evaluate)
    _add_adaptation(evaluate)
    return parser


def _add_adaptation(evaluate: argparse.ArgumentParser) -> None:
    summary = "A one-way model can adapt to the text already scored. The static figures stay as they are."
    add = evaluate.add_argument_group("language models", summary).add_argument
    add("--cache", action="store_true", help="also score with a neural cache, as cache/perplexity")
    add("--cache-size", type=int, metavar="N", help="tokens remembered (default: 1000)")
    add(
        "--cache-weight",
        type=float,
        metavar="W",
        help="its share of the mixture (default: fitted as it reads)",
    )
    add("--cache-sharpness", type=float, metavar="S", help="multiplies the cosines (default: likewise)")
    add("--dynamic", action="store_true", help="also score while learning, as dynamic/perplexity")
    add("--dynamic-window", type=int, metavar="N", help="tokens for each step (default: 20)")
    add("--dynamic-lr", type=float, metavar="LR", help="relative to the weights (default: 0.02)")
    add("--dynamic-decay", type=float, metavar="D", help="pull to the trained weights (default: 0.01)")


def _add_translation(predict: argparse.ArgumentParser, evaluate: argparse.ArgumentParser) -> None:
    on_predict, on_evaluate = (
        command.add_argument_group("translation", "The defaults are those of training.").add_argument
        for command in (predict, evaluate)
    )
    for add in (on_predict, on_evaluate):
        add("--beam-size", type=int, metavar="N", help="1 is greedy")
        add("--length-penalty", type=float, metavar="A", help="higher favours longer outputs; 0 is none")
        add("--no-repeat-ngram", type=int, metavar="N", help="no run of N tokens comes twice")
        add("--max-length", type=int, metavar="N", help="the most tokens in an output")
        add("--source-column", metavar="NAME", help="of a table")
    on_evaluate("--target-column", metavar="NAME", help="of a table")
    on_predict("--n-best", type=int, metavar="N", help="also list the N best outputs")
    on_predict("--attention", action="store_true", help="also give the tokens and the attention weights")
    sampling = predict.add_argument_group("sampling", "Any of these draws translations instead of searching.")
    _add_sampling(sampling.add_argument, temperature=1)


def _add_sampling(add: Callable[..., object], temperature: float) -> None:
    add("--temperature", type=float, metavar="T", help=f"0 is greedy (default: {temperature})")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    add("--seed", type=int, metavar="S", help="the same seed gives the same text")


def command() -> NoReturn:
    run_as_process(main)


if __name__ == "__main__":
    command()
