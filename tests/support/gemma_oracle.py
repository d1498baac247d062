"""Tiny T5Gemma models and a generated vocabulary in Gemma's form, in transformers 5."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import oracle
from model_folders import train_spiece, use_bytes

FULL, SLIDING = "full_attention", "sliding_attention"
STACK = {"vocab_size": 384, "hidden_size": 24, "intermediate_size": 40, "num_hidden_layers": 2}
STACK |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6, "sliding_window": 3}
STACK |= {"query_pre_attn_scalar": 5, "final_logit_softcapping": 2.5, "attn_logit_softcapping": 1.5}
NARROW = {"hidden_size": 16, "intermediate_size": 24, "head_dim": 4, "num_key_value_heads": 1}
NARROW |= {"num_hidden_layers": 3, "layer_types": [FULL, SLIDING, SLIDING], "sliding_window": 4}
UNGROUPED = {"num_key_value_heads": 4, "rope_theta": 50.0, "attn_logit_softcapping": None}
STRETCHED = {"rope_type": "linear", "factor": 8.0, "rope_theta": 100.0}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": 4}
VISION |= {"num_attention_heads": 1, "patch_size": 2, "vision_use_head": False}
FOR_IMAGES = ("vision_tower.", "multi_modal_projector.")


def config_of(kind: str) -> Any:
    from transformers import T5Gemma2Config, T5GemmaConfig

    if kind == "unequal":
        return T5GemmaConfig(encoder=dict(STACK), decoder=STACK | NARROW, vocab_size=384)
    if kind == "untied":
        stacks = {"encoder": STACK | UNGROUPED, "decoder": STACK | UNGROUPED}
        return T5GemmaConfig(**stacks, vocab_size=384, tie_word_embeddings=False)

    def stack(**keys: int) -> dict[str, Any]:
        rotations = {FULL: dict(STRETCHED), SLIDING: {"rope_type": "default", "rope_theta": 30.0}}
        return STACK | {"layer_types": [SLIDING, FULL], "rope_parameters": rotations} | keys

    encoder = {"text_config": stack(sliding_window=4), "vision_config": dict(VISION)}
    # The byte "a" stands for the end of an image.
    encoder |= {"mm_tokens_per_image": 1, "eoi_token_index": oracle.byte_ids("a")[0]}
    return T5Gemma2Config(encoder=encoder, decoder=stack())


def save(folder: Path, kind: str) -> None:
    import torch
    from transformers import AutoModelForSeq2SeqLM

    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(config_of(kind))
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3)
    model.save_pretrained(folder)
    use_bytes(folder)


@contextlib.contextmanager
def all_in_fp64() -> Iterator[None]:
    """Norms, rotations and softmaxes drop to fp32, whatever the model's type."""
    import torch

    with (
        mock.patch.multiple(torch, float=torch.float64, float32=torch.float64),
        mock.patch.object(torch.Tensor, "float", torch.Tensor.double),
    ):
        yield


def load(folder: Path) -> Any:
    """In fp64, for use under all_in_fp64."""
    import torch
    from transformers import AutoModelForSeq2SeqLM

    model, report = AutoModelForSeq2SeqLM.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    if model.config.model_type == "t5gemma":  # Version 5's is one wider than Google's and 4's.
        model.model.encoder.config.sliding_window -= 1
    for module in model.double().modules():
        if type(module).__name__.endswith("RotaryEmbedding"):
            with all_in_fp64():
                type(module).__init__(module, module.config)
        if hasattr(module, "embed_scale"):
            module.embed_scale = torch.tensor(module.scalar_embed_scale, dtype=torch.float64)
    return model.eval()


def loss_and_gradients(model: Any, rows: list[dict[str, str]]) -> tuple[float, dict[str, Any]]:
    """The gradients have the names of t5mpi's checkpoints."""
    import torch

    with all_in_fp64():
        loss = torch.nn.functional.cross_entropy(
            *oracle.logits_and_labels(model, *oracle.byte_batch(rows))
        )
    model.zero_grad()
    loss.backward()
    gradients = {}
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            own = name.removeprefix("base_model.model.").replace(".default.", ".")
            gradients[own.replace(".text_model.", ".")] = parameter.grad.numpy().copy()
    return loss.item(), gradients


def train_vocabulary(path: Path) -> Path:
    """With the options and the first ids of Gemma's tokenizer.model."""
    return train_spiece(
        path,
        model_type="bpe",
        vocab_size=380,
        byte_fallback=True,
        split_digits=True,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=["\n", "\n\n", "▁▁", "</s>", "<start_of_turn>", "<end_of_turn>"],
        **{"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3},
        **{"eos_piece": "<eos>", "bos_piece": "<bos>"},
    )
