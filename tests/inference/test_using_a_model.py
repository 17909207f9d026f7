"""`nlp_lstm.load` and the `nlp-lstm` command."""

import io
import json
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tiny_models import TEXT, classifier, language_model, tagger, translator

import nlp_lstm
from nlp_lstm import model_folder
from nlp_lstm.cli.main import main
from nlp_lstm.data.batch import Shard
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.evaluation import sum_totals


@pytest.fixture
def run(capsys):
    def command(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return command


def test_evaluate_reproduces_the_test_figures_of_a_run(run, data, model, folder, tiny_corpus):
    expected = model.metrics(sum_totals(model, data.evaluation_batches("test", Shard())))
    code, output, _ = run("evaluate", folder, tiny_corpus / "test.txt", "--batch-size", 3)
    assert code == 0
    assert json.loads(output) == pytest.approx(expected, rel=1e-6)


def test_predict_answers_every_line_of_a_file_or_pipe(run, folder, tmp_path, monkeypatch):
    lines = ["the cat sat", "", "NA", "a\rb\x85c", "we saw"]
    content = b"\xef\xbb\xbf" + "\r\n".join(lines).encode()
    (tmp_path / "in.txt").write_bytes(content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    expected = nlp_lstm.load(folder).predict(lines)
    for source in ([], [tmp_path / "in.txt"]):
        code, output, errors = run("predict", folder, *source)
        assert (code, errors) == (0, "")
        assert [json.loads(line) for line in output.splitlines()] == expected


def test_a_program_can_wait_for_each_answer_and_then_hang_up(folder):
    command = [sys.executable, "-m", "nlp_lstm.cli.main", "predict", folder, "--batch-size", "1"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, env={**os.environ, "PYTHONUNBUFFERED": ""}, **pipes) as job:
        for tokens, line in enumerate((b"the\n", b"the cat\n"), 2):
            job.stdin.write(line)
            assert json.loads(job.stdout.readline())["token_count"] >= tokens
        job.stdout.close()
        job.stdin.write(b"we saw\n")
        assert (job.stderr.read(), job.wait()) == (b"", 141)


def test_predict_does_not_read_far_ahead(folder):
    lines = iter(["the cat"] * 1000)
    next(nlp_lstm.load(folder).predict_lazily(lines, batch_size=1))
    assert len(list(lines)) == 999


@pytest.mark.parametrize(
    ("build", "name", "header"),
    [
        (language_model, "in.txt", ""),
        (classifier, "in.tsv", "text\tlabel\n"),
        (translator, "in.csv", "source\n"),
        (tagger, "in.conll", "word\ttag\n\n"),
    ],
)
def test_a_file_to_predict_is_never_held_whole(build, name, header, tmp_path):
    model_folder.save(build(), tmp_path / "model")
    model, path, count = nlp_lstm.load(tmp_path / "model"), tmp_path / name, 4000
    path.write_text(header + ("x" * 1000 + "\tO\n" + "\n" * name.endswith(".conll")) * count)
    tracemalloc.start()
    try:
        assert sum(1 for _ in model.read_inputs(path)) == count
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("build", [language_model, classifier, tagger, translator])
def test_threads_share_a_model(build, tmp_path):
    model_folder.save(build(bidirectional=False), tmp_path / "model")
    model, words = nlp_lstm.load(tmp_path / "model"), TEXT.split()

    def work(number):
        texts = [" ".join(words[start : start + number + 1]) for start in range(number % 5 + 1)]
        if model.task.name == "seq2seq":
            return model.predict(texts, beam_size=number % 3 + 1, max_length=5)
        drawn = model.generate(texts[0], max_tokens=20, seed=number) if model.task.name == "lm" else None
        return model.predict(texts), model.stream().feed(texts[0]), drawn

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            together = list(threads.map(work, range(16)))
    finally:
        sys.setswitchinterval(interval)
    assert together == [work(number) for number in range(16)]


def test_tf32_stays_off_until_the_last_thread_has_finished(model, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    entered, released = threading.Event(), threading.Event()

    def later():
        with model.evaluating():
            entered.set()
            released.wait()
            return torch.backends.cudnn.allow_tf32

    with ThreadPoolExecutor(1) as thread:
        with model.eval().evaluating():
            inside = thread.submit(later)
            entered.wait()
        released.set()
        assert (inside.result(), torch.backends.cudnn.allow_tf32) == (False, True)


def test_generate_matches_python(run, folder):
    options = {"max_tokens": 20, "temperature": 1.5, "top_k": 9, "top_p": 0.9, "seed": 4}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    expected = nlp_lstm.load(folder).generate("l'\u00e9t\u00e9 = the", **options)
    assert run("generate", folder, "--prompt", "l'\u00e9t\u00e9 = the", *flags) == (0, expected + "\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["generate", "--top-p", "2"], "top-p"),
        (["generate", "--max-tokens", "-1"], "max-tokens"),
        (["generate", "--prompt", "caf\udce9"], "Unicode"),
        (["generate", "--device", "cuda:99"], "not available"),
        (["predict", "absent.txt"], "absent.txt"),
        (["predict", "absent.txt", "--batch-size", "0"], "batch size"),
        (["evaluate", "absent.txt"], "absent.txt"),
    ],
)
def test_a_mistake_gets_one_line(run, folder, arguments, message):
    code, output, errors = run(arguments[0], folder, *arguments[1:])
    assert (code, output, errors.count("\n")) == (1, "", 1)
    assert message in errors


@pytest.mark.parametrize("inputs", ["not a list", [None], [3], [("a", "pair")]])
def test_inputs_that_are_not_a_list_of_texts(folder, inputs):
    with pytest.raises(UserError):
        nlp_lstm.load(folder).predict(inputs)


def test_heavy_libraries_stay_unloaded(folder, tiny_corpus):
    script = """
import contextlib, sys
import nlp_lstm
from nlp_lstm.cli.main import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert "torch" not in sys.modules
model = nlp_lstm.load(sys.argv[1])
model.predict(["the cat"]), model.generate(max_tokens=2), model.evaluate(sys.argv[2])
assert not {"datasets", "hydra", "pytorch_lightning", "wandb", "torch._dynamo"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, folder, tiny_corpus / "test.txt"], check=True)


def test_paths_and_lists_in_each_others_place_are_explained(folder, tiny_corpus):
    model, path = nlp_lstm.load(folder), tiny_corpus / "test.txt"
    with pytest.raises(UserError, match="read_inputs"):
        model.predict(path)
    with pytest.raises(UserError, match="one or more paths"):
        model.evaluate([path])
