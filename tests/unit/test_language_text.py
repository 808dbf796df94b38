"""Tokens, chat templates and sampling, against `transformers`."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from support import checkpoints
from tokenizers import decoders

from taut.errors import InputError, ModelError, OptionError
from taut.frontends.hub.storage import Folder
from taut.language.sampling import Sampler
from taut.language.tokenizer import Tokenizer

MESSAGES = [
    {"role": "system", "content": "{{ 1 + 1 }} </s>", "data": {"b": "<é>", "a": 1}},
    {"role": "assistant", "content": ""},
    {"role": "user", "content": "Grüße 🙂"},
]


@pytest.mark.parametrize("in_its_own_file", [False, True])
def test_a_chat_is_encoded_as_transformers_encodes_it(tmp_path, in_its_own_file):
    oracle = checkpoints.write_tokenizer(tmp_path, save_jinja_files=in_its_own_file)
    expected = oracle.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    assert Tokenizer(Folder(tmp_path)).encode_chat(MESSAGES) == expected


@pytest.mark.parametrize(
    ("template", "messages", "error", "message"),
    [
        (checkpoints.TEMPLATE, [{"role": "tool", "content": "x"}], InputError, "no tools here"),
        (checkpoints.TEMPLATE, ["Hello"], InputError, "list of messages"),
        (checkpoints.TEMPLATE, [{"role": "user", "content": "\udc80"}], InputError, "not valid Unicode"),
        (None, MESSAGES, InputError, "no chat template"),
        ("{% for %}", MESSAGES, ModelError, "not valid"),
        ("{{ messages.clear() }}", MESSAGES, ModelError, "what no template may"),
    ],
)
def test_a_chat_that_cannot_be_rendered_says_why(tmp_path, template, messages, error, message):
    checkpoints.write_tokenizer(tmp_path, template)
    with pytest.raises(error, match=message):
        Tokenizer(Folder(tmp_path)).encode_chat(messages)


def test_files_saved_with_a_byte_order_mark_read_the_same(tmp_path):
    oracle = checkpoints.write_tokenizer(tmp_path, save_jinja_files=True)
    for path in tmp_path.iterdir():
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    expected = oracle.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    assert Tokenizer(Folder(tmp_path)).encode_chat(MESSAGES) == expected


def test_streamed_pieces_end_on_whole_characters(tmp_path):
    checkpoints.write_tokenizer(tmp_path)
    tokenizer = Tokenizer(Folder(tmp_path))
    assert list(tokenizer.stream(tokenizer.encode("é 日🙂"))) == ["é", " ", "日", "🙂"]


def test_streamed_pieces_join_to_the_text_of_any_tokens(tmp_path):
    oracle, tokenizer = checkpoints.write_tokenizer(tmp_path), Tokenizer(Folder(tmp_path))
    for tokens in np.random.default_rng(0).integers(0, 300, (100, 30)).tolist():
        assert "".join(tokenizer.stream(tokens)) == oracle.decode(tokens, skip_special_tokens=True)


def test_streaming_keeps_the_spaces_that_sentencepiece_drops_at_the_start(tmp_path):
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE({"▁a": 0, "▁b": 1, "<0xC3>": 2, "<0xA9>": 3, "<s>": 4}, []))
    pieces.add_special_tokens(["<s>"])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    pieces.decoder = decoders.Sequence(steps)
    pieces.save(str(tmp_path / "tokenizer.json"))
    assert list(Tokenizer(Folder(tmp_path)).stream([1, 4, 0, 2, 3, 2, 3], before=[0])) == [" b", " a", "é", "é"]


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(0.7, 500, 1), (1, 5, 1), (1.5, 500, 0.9), (2, 40, 0.3)])
def test_chances_are_those_of_transformers(temperature, top_k, top_p):
    logits = np.random.default_rng(0).normal(0, 3, 500).astype(np.float32)
    scores = torch.tensor(logits[None]).double() / temperature
    for warper in (transformers.TopKLogitsWarper(top_k), transformers.TopPLogitsWarper(top_p)):
        scores = warper(None, scores)
    tokens, weights = Sampler(temperature, top_k, top_p, 0).candidates(logits)
    np.testing.assert_allclose(np.bincount(tokens, weights, 500) / weights.sum(), scores.softmax(1)[0], atol=1e-12)


def test_draws_follow_the_chances_and_the_seed():
    def draws(seed):
        choose = Sampler(1, None, None, seed)
        return [choose(np.log(np.float32([0.1, 0.6, 0.3]))) for _ in range(2000)]

    np.testing.assert_allclose(np.bincount(draws(1)) / 2000, [0.1, 0.6, 0.3], atol=0.03)
    assert draws(1) == draws(1) != draws(2)


@pytest.mark.parametrize("wrong", [{"temperature": -1}, {"temperature": np.nan}, {"top_k": 1.5}, {"top_p": 0}])
def test_sampling_options_are_checked(wrong):
    with pytest.raises(OptionError, match=next(iter(wrong))):
        Sampler(**dict.fromkeys(("temperature", "top_k", "top_p", "seed")) | wrong)
