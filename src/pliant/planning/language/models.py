"""Language models as parsers. A reply is read as JSON and validated, and is never executed."""

import json
import os
from collections.abc import Callable, Sequence

import torch

from pliant._util.extras import from_extra, quiet_transformers
from pliant.errors import InputError
from pliant.planning.language.chat_api import MAX_REPLY_BYTES, ChatClient, StatusError
from pliant.planning.language.paraphrases import candidate_lines, steps_of
from pliant.planning.language.prompt import chat_messages, paraphrase_prompt
from pliant.planning.language.schema import Intent, NotUnderstoodError, Vocabulary

# Maps a command and its vocabulary to a reply that contains a program, as the JSON object {"steps": [...]}.
LanguageModel = Callable[[str, Vocabulary], str]

# A less likely paraphrase is refused: the model meant something outside the schema. That is likelier where a
# word is unknown, which may be a place. Higher values refuse more commands.
_MIN_PROBABILITY, _MIN_IF_UNKNOWN = 0.005, 0.02


def steps_in_reply(reply: object) -> object:
    """The "steps" of the first JSON object in a reply, after any reasoning block."""
    try:
        if isinstance(reply, str) and len(reply) <= MAX_REPLY_BYTES:
            answer = reply.rpartition("</think>")[2]
            return json.JSONDecoder().raw_decode(answer, answer.index("{"))[0].get("steps")
    except (ValueError, RecursionError):
        pass
    raise NotUnderstoodError("the model's reply is not JSON")


class LocalModel:
    """A `transformers` chat model that parses a `Command` locally. It needs the `language` extra.

    The model paraphrases each step of the command, with its decoding constrained to the wordings of valid
    goals, since small models write English more reliably than JSON. Numbers are parsed from the command
    itself, since such models cannot convert units.

    Args:
        name: An instruction-tuned model's name on the Hugging Face Hub, or its folder.
    """

    def __init__(self, name: str = "HuggingFaceTB/SmolLM2-360M-Instruct") -> None:
        library = from_extra("transformers", "language", "A local language model")
        try:
            with quiet_transformers():
                self._tokenizer = library.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
                self._model = library.AutoModelForCausalLM.from_pretrained(
                    name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
                )
        except Exception as error:  # The hub's client raises its own errors for a network that fails.
            cause = str(error).strip().partition("\n")[0][:120]
            raise InputError(f"The language model {name!r} cannot be had ({cause}).") from error
        if not self._tokenizer.chat_template:
            raise InputError(
                f"The language model {name!r} has no chat template. Name an instruction-tuned one."
            )
        self._cached_tokens: list[int] = []
        # Without a configuration the cache keeps every token, so it can be cropped past a sliding window.
        self._cache = library.DynamicCache()

    @torch.no_grad()
    def __call__(self, command: str, vocabulary: Vocabulary) -> str:
        program: list[Intent] = []
        for clauses in steps_of(command, vocabulary):
            options = candidate_lines(clauses, vocabulary, program)
            request, prefix = paraphrase_prompt(clauses, vocabulary, program)
            line, probability = self._constrained_decode(self._prompt(request) + prefix, list(options))
            has_unknown = any(each.has("unknown") for each in clauses)
            if probability < (_MIN_IF_UNKNOWN if has_unknown else _MIN_PROBABILITY) or not options[line]:
                return json.dumps({"steps": []})
            program += options[line]
        return json.dumps({"steps": [each.as_dict() for each in program]})

    def _prompt(self, request: str) -> str:
        chat = [{"role": "user", "content": request}]
        try:
            return self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        except Exception as error:  # A template can raise any type of error.
            raise InputError(f"The language model's chat template fails ({error}).") from error

    def _constrained_decode(self, prefix: str, endings: Sequence[str]) -> tuple[str, float]:
        """The greedy choice among the `endings` of `prefix`, and its probability.

        The model is evaluated only at tokens where the remaining endings differ, and the probability is the
        product over those tokens.
        """
        # There are hundreds of endings, so tokenise each with only the last line as its context.
        start, last = self._tokens(prefix), prefix.rpartition("\n")[2]
        skipped = len(self._tokens(last))
        tokenised = [self._tokens(last + each)[skipped:] for each in endings]
        candidates, probability = dict(zip(endings, tokenised, strict=True)), 1.0
        while len(candidates) > 1:
            shared = os.path.commonprefix(list(candidates.values()))  # noqa: RUF071
            if shared in candidates.values():  # Names of places can differ by what a tokenizer drops.
                return next(ending for ending, each in candidates.items() if each == shared), probability
            probabilities, position = self._next_token_probabilities([*start, *shared]), len(shared)
            token = max(
                (each[position] for each in candidates.values()), key=lambda each: probabilities[each]
            )
            candidates = {ending: each for ending, each in candidates.items() if each[position] == token}
            probability *= float(probabilities[token])
        return next(iter(candidates)), probability

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _next_token_probabilities(self, tokens: list[int]) -> torch.Tensor:
        """(V,) over the vocabulary. The prefix shared with the last call comes from the key-value cache."""
        kept = min(len(os.path.commonprefix([self._cached_tokens, tokens])), len(tokens) - 1)  # noqa: RUF071
        if kept < len(self._cached_tokens):
            self._cache.crop(kept - len(self._cached_tokens))
        logits = self._model(torch.tensor([tokens[kept:]]), cache=self._cache, logits_to_keep=1).logits
        self._cached_tokens = tokens
        return logits[0, -1].softmax(-1)


class Endpoint:
    """A model behind an OpenAI-compatible chat API that parses a `Command`.

    The API's key, if it needs one, is read from the environment variable `PLIANT_LLM_KEY`.

    Args:
        url: The API's base address, such as "http://localhost:8080/v1".
        model: The model's name at that API.
    """

    def __init__(self, url: str, model: str) -> None:
        self._client, self._model = ChatClient(url), model

    def __call__(self, command: str, vocabulary: Vocabulary) -> str:
        plain = {"model": self._model, "messages": chat_messages(command, vocabulary)}
        schema = {"name": "program", "strict": True, "schema": vocabulary.json_schema()}
        strict = {"temperature": 0, "response_format": {"type": "json_schema", "json_schema": schema}}
        try:
            return self._client.complete(plain | strict)
        except StatusError as error:
            # Not every server takes a schema or a temperature.
            if error.status not in (400, 422):
                raise
        return self._client.complete(plain)
