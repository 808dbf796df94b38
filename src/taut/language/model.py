"""A compiled language model."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from taut.errors import InputError
from taut.language.chat import Messages
from taut.language.sampling import Sampler, require_count
from taut.language.tokenizer import Tokenizer
from taut.language.translation import translate
from taut.model import Memory
from taut.options import check


class Generation(Iterator[str]):
    """The text, in pieces. Each is computed when it is asked for."""

    def __init__(self, pieces: Callable[["Generation"], Iterator[str]]) -> None:
        self.token_ids: list[int] = []  # so far, without the stop token
        self.ended_by: Literal["stop", "max_tokens", "context"] | None = None
        self._pieces = pieces(self)

    def __next__(self) -> str:
        return next(self._pieces)


class LanguageModel:
    """A Llama, Mistral, Mixtral, Qwen2, Qwen3 or GPT-2 decoder, compiled to C, with its key and value cache.

    Args:
        name_or_folder: A model's name on the Hugging Face hub, its folder, or the file that `taut compress` made.
        context: How many tokens the cache holds. By default, as many as the model allows, up to 4096.
        options: As for `taut.compile`: target, threads, weight_dtype, compress, math, name, cc and so on.
    """

    def __init__(self, name_or_folder: str | os.PathLike[str], context: int | None = None, **options: Any) -> None:
        translation = translate(name_or_folder, context, check(**options))
        self._decoder, self._stop_tokens = translation.decoder, translation.stop_tokens
        self._model = translation.model._build_if_runnable()
        self._lock = threading.RLock()
        self._cached: list[int] = []

    @property
    def context(self) -> int:
        return self._decoder.context

    @property
    def memory(self) -> Memory:
        return self._model.memory

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self._decoder.checkpoint.files)

    def generate(
        self,
        prompt: str | Messages,
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        raw: bool = False,
    ) -> Generation:
        """Yields the text that follows `prompt`, until a stop token, `max_tokens` or the end of the context.

        Args:
            prompt: A whole conversation, or a string, which is the user's message if the model has a chat template.
                The cache is kept if the prompt starts with what it holds, and is otherwise emptied.
            temperature: 0 always takes the likeliest token. That is the default, unless `top_k` or `top_p` is given.
            raw: Continues a string as it stands, with no chat template.
        """
        require_count("max_tokens", max_tokens, 0)
        choose = Sampler(temperature, top_k, top_p, seed)
        if isinstance(prompt, str) and (raw or self.tokenizer.template is None):
            tokens = before = self.tokenizer.encode(prompt)
        else:
            messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            tokens, before = self.tokenizer.encode_chat(messages), []
        if not tokens:
            raise InputError("the prompt is empty, and the model needs at least one token to continue.")
        self._require_room("the prompt has", len(self._as_token_ids(tokens)))
        return Generation(lambda made: self.tokenizer.stream(self._continue(tokens, choose, max_tokens, made), before))

    def feed(self, token_ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """Adds tokens to the cache, and gives the float32 logits of the token that would come next."""
        tokens = self._as_token_ids(token_ids)
        with self._lock:
            total = len(self._cached) + len(tokens)
            self._require_room(f"{len(self._cached)} cached and {len(tokens)} new tokens make", total)
            try:
                for start in range(0, len(tokens), self._decoder.chunk):
                    logits = self._model(tokens[start : start + self._decoder.chunk])["logits"]
                self._cached += tokens.tolist()
            except BaseException:  # after an interrupt, nothing says how far the cache got
                self._empty()
                raise
        return logits

    def reset(self) -> None:
        """Empties the cache."""
        with self._lock:
            if self._cached:
                self._empty()

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Writes the C project: a library, its weights file, and an example that continues token ids."""
        self._model.export(folder)

    def _empty(self) -> None:
        self._cached = []
        # The position comes first in the state, and nothing past it in the cache is ever read.
        self._model._build().reset(first_bytes=4)

    def _continue(self, prompt: list[int], choose: Sampler, most: int | None, made: Generation) -> Iterator[int]:
        while made.ended_by is None:
            if len(made.token_ids) == most:
                made.ended_by = "max_tokens"
            elif len(prompt) + len(made.token_ids) > self.context:
                made.ended_by = "context"
            elif (token := choose(self._logits_after(prompt + made.token_ids))) in self._stop_tokens:
                made.ended_by = "stop"
            else:
                made.token_ids.append(token)
                yield token

    def _logits_after(self, tokens: list[int]) -> np.ndarray:
        """It checks the cache at every step, since the caller may have used the model between two of them."""
        with self._lock:
            if len(tokens) <= len(self._cached) or tokens[: len(self._cached)] != self._cached:
                self.reset()
            return self.feed(tokens[len(self._cached) :])

    def _as_token_ids(self, given: Any) -> np.ndarray:
        try:
            tokens = np.atleast_1d(given)
        except ValueError:
            tokens = np.array([])
        if tokens.dtype.kind not in "iu" or tokens.size == 0 or tokens.size != tokens.shape[-1]:
            raise InputError(f"token ids are one list of one or more integers, not {given!r:.60}.")
        vocabulary = self._decoder.network.vocabulary
        if (outside := tokens[(tokens < 0) | (tokens >= vocabulary)]).size:
            raise InputError(f"token id {outside[0]} is outside the model's vocabulary of {vocabulary}.")
        return tokens.reshape(-1).astype(np.int32)

    def _require_room(self, subject: str, count: int) -> None:
        if count > self.context:
            longest = self._decoder.network.longest_context
            wider = f", or raise context= (--context), up to {longest}" if self.context < longest else ""
            raise InputError(f"{subject} {count} tokens, but the context is {self.context}. Use fewer{wider}.")

    def __repr__(self) -> str:
        return f"<taut.LanguageModel of {self._decoder.checkpoint.path}, context {self.context}>"
