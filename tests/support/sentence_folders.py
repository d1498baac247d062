"""Small generated folders of sentence-transformers, which that library writes."""

from pathlib import Path
from typing import Any

from model_folders import new_folder

WIDTH = 24


def save_embedder(
    folder: Path,
    pooling: str | tuple[str, ...] = "mean",
    modules: str = "",
    include_prompt: bool = True,
    **options: Any,
) -> Path:
    """`modules` has a word for each: linear (with no bias), tanh (with one) or normalize."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules as kinds

    base = new_folder(folder.with_name(folder.name + "-base"), dropout_rate=0.0)
    text = {key: options.pop(key) for key in ("max_seq_length", "do_lower_case") if key in options}
    pool = kinds.Pooling(WIDTH, pooling, include_prompt=include_prompt)
    chain, width = [kinds.Transformer(str(base), **text), pool], pool.pooling_output_dimension
    for word in modules.split():
        if word == "normalize":
            chain.append(kinds.Normalize())
            continue
        activation = torch.nn.Tanh() if word == "tanh" else torch.nn.Identity()
        chain.append(kinds.Dense(width, width - 5, word == "tanh", activation))
        width -= 5
    SentenceTransformer(modules=chain, device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


def load_embedder(folder: Path) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(folder), device="cpu", local_files_only=True)
