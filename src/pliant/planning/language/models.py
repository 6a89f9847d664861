"""Language models that fill the schema. A reply is parsed as JSON and validated, and is never run."""

import copy
import json
import os
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

import torch

from pliant.data.extras import from_extra, quiet_transformers
from pliant.errors import InputError
from pliant.planning.language.prompt import messages
from pliant.planning.language.quantities import quantities, turn_of
from pliant.planning.language.schema import ACTIONS, NotUnderstoodError, Vocabulary

# From a command to its reply, as text.
LanguageModel = Callable[[str, Vocabulary], str]

KEY_VARIABLE = "PLIANT_LLM_KEY"
_LONGEST_REPLY, _PATIENCE = 1_000_000, 120  # bytes, s


def values_in(reply: object) -> object:
    """The first JSON object in a reply, whatever stands around it."""
    try:
        if isinstance(reply, str) and len(reply) <= _LONGEST_REPLY:
            answer = reply.rpartition("</think>")[2]
            return json.JSONDecoder().raw_decode(answer, answer.index("{"))[0]
    except (ValueError, RecursionError):
        pass
    raise NotUnderstoodError("the model's reply is not JSON")


class LocalModel:
    """A chat model of `transformers`, by its name on the Hugging Face Hub or its folder.

    It only chooses: each field is the likeliest of the values that the schema allows. Numbers are read from
    the command, since small models cannot convert units.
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
        self._read: list[int] = []
        # With no configuration it keeps every token, so it can be cut back past a sliding window.
        self._cache = library.DynamicCache()

    @torch.no_grad()
    def __call__(self, command: str, vocabulary: Vocabulary) -> str:
        prompt = self._prompt(messages(command, vocabulary))
        action = self._likeliest(prompt + '{"action": ', [*vocabulary.actions, "none"])
        values: dict[str, Any] = {"action": action}
        _, needed, optional = ACTIONS.get(action, ((), (), ()))
        for key in needed:
            begun = prompt + json.dumps(values, ensure_ascii=False)[:-1] + f', "{key}": '
            values[key] = self._likeliest(begun, vocabulary.choices(action, key))
        if action == "fold":
            ways = [{key: each} for key in optional for each in vocabulary.choices(action, key)]
            # Whether to go on is asked apart, or the many parts would each lose to the one way to stop.
            begun = prompt + json.dumps(values)[:-2]
            if self._likeliest_text(begun, ['"}', '",']):
                values |= ways[self._likeliest_text(begun + '", ', [json.dumps(each)[1:] for each in ways])]
        if "distance" in optional or "degrees" in optional:
            distance, turn, rest = quantities(command.casefold())
            values |= {"distance": distance} if "distance" in optional else {"degrees": turn_of(turn, rest)}
        return json.dumps(values)

    def _prompt(self, chat: list[dict[str, str]]) -> str:
        try:
            return self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        except Exception as error:  # Templates raise what they like, and some know no system's role.
            if chat[0]["role"] != "system":
                raise InputError(f"The language model's chat template fails ({error}).") from error
            rules, first, *others = chat
            return self._prompt([first | {"content": f"{rules['content']}\n\n{first['content']}"}, *others])

    def _likeliest(self, begun: str, options: Sequence[Any]) -> Any:
        return options[
            self._likeliest_text(begun, [json.dumps(each, ensure_ascii=False)[:-1] for each in options])
        ]

    def _likeliest_text(self, begun: str, endings: Sequence[str]) -> int:
        whole = self._tokenizer([begun + each for each in endings], add_special_tokens=False)["input_ids"]
        shared = min(len(os.path.commonprefix(whole)), min(map(len, whole)) - 1)  # noqa: RUF071
        self._read_up_to(whole[0][: shared - 1])
        tails = [torch.tensor(each[shared - 1 :]) for each in whole]
        tokens = torch.nn.utils.rnn.pad_sequence(tails, batch_first=True)
        cache = copy.deepcopy(self._cache)
        cache.batch_repeat_interleave(len(tails))
        logs = self._model(tokens[:, :-1], cache=cache).logits.log_softmax(-1)
        chosen = logs.gather(-1, tokens[:, 1:, None])[..., 0]
        return int(
            torch.stack(
                [row[: len(tail) - 1].sum() for row, tail in zip(chosen, tails, strict=True)]
            ).argmax()
        )

    def _read_up_to(self, tokens: list[int]) -> None:
        """The rules and the examples are the same for every command, and are read once."""
        kept = min(len(os.path.commonprefix([self._read, tokens])), len(tokens) - 1)  # noqa: RUF071
        if kept < len(self._read):
            self._cache.crop(kept - len(self._read))
        self._model(torch.tensor([tokens[kept:]]), cache=self._cache, logits_to_keep=1)
        self._read = tokens


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The key goes to the server that the user named, and to no other."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Endpoint:
    """The `model` at an OpenAI-compatible `url`, such as "http://localhost:8080/v1".

    A key, if it needs one, is read from `PLIANT_LLM_KEY`.
    """

    def __init__(self, url: str, model: str) -> None:
        try:
            parts = urlsplit(url)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise InputError(
                "The endpoint must start with http:// or https://, and have no key in it. Put that in "
                f"{KEY_VARIABLE}."
            )
        self._url, self._model = (
            url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions",
            model,
        )

    def __call__(self, command: str, vocabulary: Vocabulary) -> str:
        plain = {"model": self._model, "messages": messages(command, vocabulary)}
        schema = {"name": "goal", "strict": True, "schema": vocabulary.json_schema()}
        strict = {"temperature": 0, "response_format": {"type": "json_schema", "json_schema": schema}}
        try:
            try:
                reply = self._post(plain | strict)
            except urllib.error.HTTPError as error:
                # Not every server takes a schema or a temperature.
                if error.code not in (400, 422):
                    raise
                reply = self._post(plain)
            return reply["choices"][0]["message"]["content"]
        except (OSError, HTTPException) as error:
            raise InputError(
                f"{self._url}: did not answer ({error}). Check it, and {KEY_VARIABLE}."
            ) from error
        except (LookupError, TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"{self._url}: gave no chat completion. Check that it is the API's address."
            ) from error

    def _post(self, body: dict[str, Any]) -> Any:
        key = os.environ.get(KEY_VARIABLE, "").strip()
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        request = urllib.request.Request(self._url, json.dumps(body).encode(), headers)
        with urllib.request.build_opener(_NoRedirects).open(request, timeout=_PATIENCE) as response:
            return json.loads(response.read(_LONGEST_REPLY))
