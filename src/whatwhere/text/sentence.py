"""A frozen, pretrained sentence encoder, through transformers."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from whatwhere.errors import WhatwhereError
from whatwhere.extras import require
from whatwhere.pretrained.hub import WEIGHTS, find, loading, need, quiet, read_json
from whatwhere.text.encoder import Text, TextEncoder, describe_unread

_KIND = "sentence encoder"
_TOKENS = 512
_FILES = WEIGHTS, "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"

_POOLS: dict[str, tuple[str, Callable[[Tensor, Tensor], Tensor]]] = {
    "cls": ("cls_token", lambda states, mask: states[:, 0]),
    "max": ("max_tokens", lambda states, mask: states.masked_fill(mask == 0, -math.inf).amax(1)),
    "mean": ("mean_tokens", lambda states, mask: (states * mask).sum(1) / mask.sum(1)),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", lambda states, mask: (states * mask).sum(1) / mask.sum(1).sqrt()),
    "weightedmean": (
        "weightedmean_tokens",
        lambda states, mask: (states * mask * mask.cumsum(1)).sum(1) / (mask * mask.cumsum(1)).sum(1),
    ),
    "lasttoken": ("lasttoken", lambda states, mask: (states * mask * (mask.cumsum(1) == mask.sum(1, True))).sum(1)),
}
"""sentence-transformers' poolings in the order that it joins them: by name, the older config's flag and the formula."""
_ACTIVATIONS = {"Tanh": nn.Tanh, "Identity": nn.Identity, "ReLU": nn.ReLU, "GELU": nn.GELU}


class _Plan(NamedTuple):
    """What a model's small config files say."""

    folder: str
    pools: list[str]
    dense: list[tuple[str, Any]]
    normalised: bool
    size: int


class _Loaded(NamedTuple):
    tokenizer: Any
    network: nn.Module
    head: nn.Module
    limit: int
    lower_case: bool


def _inside(folder: str, file: str) -> str:
    return str(PurePosixPath(folder, file))


@functools.cache
def _plan(name: str) -> _Plan:
    """A model that is not from sentence-transformers gets the mean of its tokens."""
    transformers = require("transformers", "pretrained")
    with loading(_KIND, name):
        folder, pools, dense, normalised = "", ["mean"], [], False
        for module in read_json(find(name, "modules.json")):
            kind, path = module["type"].rpartition(".")[2], module["path"]
            if kind == "Transformer":
                folder = path
            elif kind == "Pooling":
                config = read_json(need(name, _inside(path, "config.json")))
                flagged = [mode for mode, (flag, _) in _POOLS.items() if config.get(f"pooling_mode_{flag}")]
                modes = config.get("pooling_mode") or flagged
                pools = [modes] if isinstance(modes, str) else modes
            elif kind == "Dense" and not normalised:
                dense.append((path, read_json(need(name, _inside(path, "config.json")))))
            elif kind == "Normalize":
                normalised = True
            else:
                raise WhatwhereError(f"The {_KIND} {name!r} has a {kind} module that cannot be run. Use another model.")
        if not pools or not set(pools) <= set(_POOLS):
            raise WhatwhereError(f"The {_KIND} {name!r} has the unknown pooling {pools}. Use another model.")
        file = need(name, _inside(folder, "config.json"))
        hidden = transformers.AutoConfig.from_pretrained(str(file), trust_remote_code=False).hidden_size
        return _Plan(folder, pools, dense, normalised, dense[-1][1]["out_features"] if dense else hidden * len(pools))


def sentence_size(name: str) -> int:
    """The length of the model's vectors. No weights are downloaded."""
    return _plan(name).size


def _dense(name: str, folder: str, config: Any) -> nn.Module:
    linear = nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
    weights = load_file(need(name, _inside(folder, WEIGHTS)))
    linear.load_state_dict({key.removeprefix("linear."): value for key, value in weights.items()})
    return nn.Sequential(linear, _ACTIVATIONS[config.get("activation_function", "Tanh").rpartition(".")[2]]())


@functools.lru_cache(maxsize=4)
def _load(name: str, device: torch.device) -> _Loaded:
    transformers, plan = require("transformers", "pretrained"), _plan(name)
    options = {"subfolder": plan.folder, "trust_remote_code": False}
    with loading(_KIND, name), quiet(transformers.logging):
        if not any(find(name, _inside(plan.folder, file)) for file in (WEIGHTS, f"{WEIGHTS}.index.json")):
            raise FileNotFoundError(f"found no {WEIGHTS}")
        # Where these are all that it needs, transformers must not ask the hub again.
        weights, tokens, *_ = (find(name, _inside(plan.folder, file)) for file in _FILES)
        options["local_files_only"] = bool(weights and tokens)
        config = transformers.AutoConfig.from_pretrained(name, **options)
        encoder_only = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        network, report = (
            transformers.AutoModelForTextEncoding if encoder_only else transformers.AutoModel
        ).from_pretrained(name, config=config, use_safetensors=True, output_loading_info=True, **options)
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
            raise ValueError(f"its weights lack {missing[0]}")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise FileNotFoundError("found no tokenizer.json")
        if network.config.is_encoder_decoder:
            network = network.get_encoder()
        head = nn.Sequential(*(_dense(name, *layer) for layer in plan.dense))
        for part in (network, head):
            part.eval().requires_grad_(False).to(device, torch.float32)
        own = read_json(find(name, _inside(plan.folder, "sentence_bert_config.json")))
        limits = own.get("max_seq_length"), tokenizer.model_max_length, getattr(config, "max_position_embeddings", None)
        limit = min(limit for limit in (*limits, _TOKENS) if limit and limit > 0)
        return _Loaded(tokenizer, network, head, limit, own.get("do_lower_case", False))


def _cleaned(caption: str, model: _Loaded) -> str:
    """Tokenizers reject the lone surrogates that undecodable bytes leave in a string."""
    caption = caption.encode(errors="replace").decode().strip()
    return caption.lower() if model.lower_case else caption


class SentenceEncoder(TextEncoder):
    """The model `name`, on the Hugging Face hub or in a local folder.

    It is loaded at first use and shared by the whole process, so it is in neither `state_dict` nor `parameters`.
    """

    anchor: Tensor

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.name, self.size = name, size
        self.register_buffer("anchor", torch.empty(0), persistent=False)  # Follows `to`, and so tells the device.

    @torch.no_grad()
    def forward(self, captions: Sequence[str], rng: torch.Generator | None = None) -> Text:
        plan, device = _plan(self.name), self.anchor.device
        if plan.size != self.size:
            raise WhatwhereError(
                f"The {_KIND} {self.name!r} gives {plan.size} numbers a caption, but this model takes {self.size}. "
                "Use the encoder that the model was trained with."
            )
        model = _load(self.name, device)
        texts = [_cleaned(caption, model) for caption in captions]
        # Padded here, since some tokenizers cannot pad, pad on the left, or give no token at all for an empty text.
        padding = model.tokenizer.pad_token_id or 0
        tokens = model.tokenizer(texts, truncation=True, max_length=model.limit)["input_ids"]
        rows = [torch.tensor(row or [padding]) for row in tokens]
        ids = pad_sequence(rows, batch_first=True, padding_value=padding).to(device, non_blocking=True)
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True).to(device, non_blocking=True)
        states = model.network(input_ids=ids, attention_mask=mask).last_hidden_state.float()
        pooled = torch.cat([_POOLS[mode][1](states, mask[:, :, None].float()) for mode in plan.pools], dim=1)
        sentence = model.head(pooled).float()
        return Text(F.normalize(sentence, dim=1) * math.sqrt(self.size) if plan.normalised else sentence)

    def unread(self, caption: str) -> str:
        model = _load(self.name, self.anchor.device)
        text, tokenizer = _cleaned(caption, model), model.tokenizer
        read = tokenizer(text, truncation=True, max_length=model.limit + 1, return_offsets_mapping=tokenizer.is_fast)
        tokens = zip(read["input_ids"], read.get("offset_mapping", []), strict=False)
        unknown = (text[start:end] for token, (start, end) in tokens if token == tokenizer.unk_token_id and end > start)
        return describe_unread(unknown, f"{model.limit} tokens" if len(read["input_ids"]) > model.limit else None)
