"""A vector for each node of a graph, from the names that WordNet gives it."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from shiftbench.datamodules.errors import InputError
from shiftbench.datamodules.features.cache import Shard
from shiftbench.datamodules.files import cache_folder
from shiftbench.datamodules.hashing import fingerprint
from shiftbench.datamodules.wordnet import synsets

Vectors = NDArray[np.float32]


def from_text_encoder(model: str, wnids: Sequence[str]) -> Vectors:
    """The mean over a node's lemmas of a sentence encoder's output. It is computed once."""
    key = fingerprint(Path(__file__).read_bytes(), model, *wnids)
    shard = Shard(cache_folder() / "vectors" / f"{key}.npy", tuple(wnids))
    shard.fill(lambda nodes: _by_node(nodes, _text_encoder(model)))
    return np.load(shard.file)


def from_glove(file: Path, wnids: Sequence[str]) -> Vectors:
    """A lemma that the file lacks is split at underscores, and its parts at hyphens.

    A node with no piece in the file gets zeros. Lemmas are lower-cased first, as GloVe's words are.
    """

    def lookup(word: str, separators: str) -> Vectors | None:
        if word in table or not separators:
            return table.get(word)
        pieces = [lookup(piece, separators[1:]) for piece in word.split(separators[0])]
        found = [vector for vector in pieces if vector is not None]
        return np.mean(found, 0) if found else None

    lemmas = {lemma.lower() for wnid in wnids for lemma in synsets()[wnid].lemmas}
    parts = {part for lemma in lemmas for part in lemma.split("_")}
    table = _read_glove(file, lemmas | parts | {bit for part in parts for bit in part.split("-")})
    return _by_node(wnids, lambda names: [lookup(name.lower(), "_-") for name in names])


def _by_node(
    wnids: Sequence[str], embed: Callable[[list[str]], Sequence[Vectors | None]]
) -> Vectors:
    lemmas = sorted(
        {lemma for wnid in wnids for lemma in synsets()[wnid].lemmas}, key=lambda x: (len(x), x)
    )
    found = {lemma: v for lemma, v in zip(lemmas, embed(lemmas), strict=True) if v is not None}
    nothing = np.zeros_like(next(iter(found.values())))
    rows = ([found[lemma] for lemma in synsets()[w].lemmas if lemma in found] for w in wnids)
    return np.stack([np.mean(vectors or [nothing], 0) for vectors in rows])


def _text_encoder(name: str) -> Callable[[list[str]], list[Vectors]]:
    from transformers import AutoModel, AutoTokenizer, logging

    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):  # A run must not depend on what was cached.
            tokenizer = AutoTokenizer.from_pretrained(name)
            model = AutoModel.from_pretrained(name, use_safetensors=True).eval()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the text encoder {name}: {str(error).splitlines()[0]}\nWithout a "
            "network, set the method's `glove` or `graph` to a file, or `text_encoder` to a folder."
        ) from error

    @torch.no_grad()
    def embed(lemmas: list[str]) -> list[Vectors]:
        vectors = []
        for start in range(0, len(lemmas), 256):
            texts = [lemma.replace("_", " ") for lemma in lemmas[start : start + 256]]
            tokens = tokenizer(texts, padding=True, return_tensors="pt")
            summed = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(
                1
            )
            vectors += list(torch.nn.functional.normalize(summed.float()).numpy())
        return vectors

    return embed


def _read_glove(file: Path, words: set[str]) -> dict[str, Vectors]:
    table = {}
    try:
        with file.open(encoding="utf-8-sig") as lines:
            for line in lines:
                word, *rest = line.split(maxsplit=1) or [""]
                if word in words:
                    table[word] = np.array("".join(rest).split(), np.float32)
    except ValueError as error:
        raise InputError(f"{file} is not UTF-8 lines of a word and its numbers: {error}.") from None
    if len({len(v) for v in table.values()}) != 1 or not np.isfinite([*table.values()]).all():
        raise InputError(f"{file} must have the classes' words, with finite vectors of one length.")
    return table
