"""Untrained models of every task, with every weight random, so that none can be left out unnoticed."""

import torch

from nlp_lstm.data.frame_format import FrameFormat
from nlp_lstm.data.frame_tables import FrameColumns
from nlp_lstm.data.labels import Labels
from nlp_lstm.data.tag_set import TagSet
from nlp_lstm.data.tagged_sentences import TaggedSentence, TaggedSentences
from nlp_lstm.data.tagged_sources import TaggedFormat
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.data.word_splitter import WordSplitter
from nlp_lstm.tasks.captioning import Captioner
from nlp_lstm.tasks.classifier import PoolingSettings
from nlp_lstm.tasks.frame_reader import FrameReader
from nlp_lstm.tasks.frames import FrameClassifier
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.tasks.lm_network import LanguageModelSettings
from nlp_lstm.tasks.sentiment import Classifier, ClassifierSettings
from nlp_lstm.tasks.seq2seq import Tokenizers, Translator
from nlp_lstm.tasks.seq2seq_network import TranslatorSettings
from nlp_lstm.tasks.tagging import Tagger, Vocabularies
from nlp_lstm.tasks.tagging_network import TaggerSettings
from nlp_lstm.tasks.text_encoder import TextEncoderSettings
from nlp_lstm.tasks.transcribe import Transcriber

TEXT = (
    "It rains in the caf\u00e9, and it's 3.50 for a well-known tea...\n"
    'We saw <unk>  a dog -- "the cat" sat.\n'
)
SIZES = {"embedding_size": 8, "hidden_size": 12, "backend": "reference"}


def tokenizer(kind):
    return Tokenizer.fit(TokenizerSettings(kind, 300), [TEXT] * 3)


def randomized(model):
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=generator)
        if name.endswith(("counts", "shares")):
            tensor += noise.abs()
        else:
            # A large gain on the recurrent product would make the network chaotic.
            is_gain = "norm.weight" in name or ("gain" in name and "gain_hh" not in name)
            tensor.copy_(0.3 * noise + is_gain)
    return model.eval()


def language_model(kind="word", **settings):
    return randomized(LanguageModel(tokenizer(kind), LanguageModelSettings(**SIZES | settings)))


def classifier(kind="word", max_tokens=None, **settings):
    settings = ClassifierSettings(**SIZES | settings)
    rows = (20, 101) if settings.class_evidence else None
    labels = Labels(["bad", "fair", "good"])
    return randomized(
        Classifier(tokenizer(kind), labels, settings, max_tokens=max_tokens, evidence_rows=rows)
    )


def tagger(kind="word", entities=True, **settings):
    tags = TagSet.fit(
        TaggedSentences.of([TaggedSentence([*"abcd"], ["B-X", "I-X", "O", "B-Y"], "")]), entities
    )
    fitted = Vocabularies(tokenizer(kind), tokenizer("char"), WordSplitter(), tags)
    sizes = SIZES | {"character_embedding_size": 4, "character_hidden_size": 6}
    model = randomized(Tagger(fitted, TaggerSettings(**sizes | settings), TaggedFormat()))
    # So that the words decide the tags.
    model.network.encoder.embedding.weight.data *= 4
    model.network.output.bias.data /= 10
    return model


def translator(**settings):
    shared = tokenizer("bpe")
    return randomized(Translator(Tokenizers(shared, shared), TranslatorSettings(**SIZES | settings)))


def _on_frames(model):
    model = randomized(model)
    for name, tensor in model.named_buffers():
        if name.endswith("deviation"):
            tensor.abs_().add_(0.5)
    return model


def frame_classifier(stack=3, **settings):
    reader = FrameReader(FrameFormat(5, stack), FrameColumns("label"))
    return _on_frames(
        FrameClassifier(reader, Labels(["run", "sit", "walk"]), PoolingSettings(**SIZES | settings))
    )


def transcriber(stack=2, **settings):
    reader = FrameReader(FrameFormat(5, stack), FrameColumns("text"))
    return _on_frames(Transcriber(reader, tokenizer("char"), TextEncoderSettings(**SIZES | settings)))


def captioner(stack=2, **settings):
    reader = FrameReader(FrameFormat(5, stack), FrameColumns("target"))
    return _on_frames(Captioner(reader, tokenizer("char"), TranslatorSettings(**SIZES | settings)))
