"""Tiny models of every family, in transformers 4. These functions run in a process of their own."""

import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import oracle

SIZES = {"vocab_size": 400, "d_model": 24, "d_ff": 40, "d_kv": 5, "num_heads": 3, "num_layers": 2}
UNTIED = {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}
SWITCH = {"num_experts": 4, "router_jitter_noise": 0.0, "router_aux_loss_coef": 0.1}
SWITCH |= {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1}
GLOBAL_TOKENS = {"encoder_attention_type": "transient-global", "local_radius": 3}
GLOBAL_TOKENS |= {"global_block_size": 8}  # More than one of the rows has.
# The prefix of transformers' classes, and what differs from their defaults.
FAMILIES = {
    "t5-11b": ("T5", {"d_kv": 128, "num_heads": 2}),
    "mt5": ("MT5", UNTIED),
    "umt5": ("UMT5", UNTIED),
    "byt5": ("T5", {**UNTIED, "vocab_size": 384, "num_layers": 3, "num_decoder_layers": 1}),
    "ul2": ("T5", {"d_kv": 256, "num_heads": 2, "feed_forward_proj": "gated-silu"}),
    "longt5-local": ("LongT5", {"local_radius": 2}),
    "longt5-global": ("LongT5", {**UNTIED, **GLOBAL_TOKENS}),
    "switch": ("SwitchTransformers", {**SWITCH, "router_z_loss_coef": 0.01}),
    "switch-full": (
        "SwitchTransformers",
        {**SWITCH, "expert_capacity": 3, "num_sparse_encoder_layers": 2, "num_experts": 3},
    ),
}


def use_transformers4():
    sys.path.insert(0, str(Path(sys.prefix) / "transformers4"))
    import torch
    import transformers

    assert transformers.__version__.startswith("4.")
    torch.set_num_threads(1)
    # Norms and softmaxes drop to fp32, whatever the model's type.
    to, to_float = torch.Tensor.to, torch.Tensor.float
    torch.Tensor.float = lambda x: x if x.dtype == torch.float64 else to_float(x)
    torch.Tensor.to = lambda x, *words, **options: (
        x if x.dtype == torch.float64 and words == (torch.float32,) else to(x, *words, **options)
    )


class Worker(ProcessPoolExecutor):
    def __init__(self):
        super().__init__(1, multiprocessing.get_context("spawn"), use_transformers4)

    def __call__(self, function, *arguments, **options):
        return self.submit(function, *arguments, **options).result()


def build(prefix, keys):
    import transformers

    config = getattr(transformers, f"{prefix}Config")(**keys, decoder_start_token_id=0)
    return getattr(transformers, f"{prefix}ForConditionalGeneration")(config)


def save(folder, family):
    import torch

    torch.manual_seed(0)
    prefix, keys = FAMILIES[family]
    model = build(prefix, {"num_decoder_layers": 2, **SIZES, **keys})
    for name, parameter in model.named_parameters():
        if "layer_norm" in name:
            parameter.data.uniform_(0.5, 1.5)
        elif "lm_head" in name or "router" in name:
            parameter.data *= SIZES["d_model"] ** -0.5
    model.save_pretrained(folder)


@functools.cache
def load(folder, dtype):
    import torch
    from transformers import AutoModelForSeq2SeqLM

    model, report = AutoModelForSeq2SeqLM.from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True
    )
    if Path(folder).name == "start":  # It saves an untied LongT5 without these, and mends that.
        report["missing_keys"] = [key for key in report["missing_keys"] if "embed_t" not in key]
    assert not any(report.values()), report
    model = model.to(getattr(torch, dtype)).eval()
    for name, module in model.named_modules():
        if name.endswith(".router"):
            module.dtype = model.dtype
    return model


def one_row(model, source, target):
    import torch

    batch = {"input_ids": torch.tensor([source]), "labels": torch.tensor([target])}
    return model(**batch, use_cache=False)


def router_logits(model):
    """Receives each router's logits, row after row."""
    seen = {}
    for name, module in model.named_modules():
        if name.endswith("router.classifier"):
            rows = seen[name] = []
            module._forward_hooks.clear()
            module.register_forward_hook(lambda _, __, out, rows=rows: rows.append(out[0]))
    return seen


def router_losses(config, seen):
    """Both are means over a stack's sparse layers. Also returns the tokens that are dropped."""
    import torch

    total, dropped = 0, 0
    for name, rows in seen.items():
        layers = sum(other[:7] == name[:7] for other in seen)
        for logits in rows:
            counts = torch.bincount(logits.argmax(-1), minlength=config.num_experts)
            balance = config.num_experts * (counts * logits.softmax(-1).mean(0)).sum() / len(logits)
            total += config.router_aux_loss_coef * balance / len(rows) / layers
            dropped += (counts - config.expert_capacity).clamp(min=0).sum().item()
        total += config.router_z_loss_coef * torch.cat(rows).logsumexp(-1).square().mean() / layers
    return total, dropped


def one_step(folder, sources, targets):
    """The rows go one at a time, since transformers would route their padding too."""
    import torch

    model = load(folder, "float64")
    seen = router_logits(model)
    outputs = [one_row(model, *pair).logits[0] for pair in zip(sources, targets, strict=True)]
    labels = torch.cat([torch.tensor(target) for target in targets])
    loss = torch.nn.functional.cross_entropy(torch.cat(outputs), labels)
    routers, dropped = router_losses(model.config, seen)
    model.zero_grad()
    (loss + routers).backward()
    gradients = oracle.arrays(model, lambda p: torch.zeros_like(p) if p.grad is None else p.grad)
    return {"loss": loss.item(), "objective": (loss + routers).item()}, dropped, gradients


def own_objective(folder, source, target):
    """transformers' own sum of the three losses."""
    return one_row(load(folder, "float32"), source, target).loss.item()


def logits(folder, source, target):
    return one_row(load(folder, "float32"), source, target).logits.detach().numpy()


def generate(folder, sources, **options):
    return oracle.generate(load(folder, "float32"), sources, 384, batch_size=1, **options)


def count_parameters(folder):
    import torch
    from transformers import AutoConfig, AutoModelForSeq2SeqLM, modeling_utils

    with torch.device("meta"), modeling_utils.no_init_weights():
        model = AutoModelForSeq2SeqLM.from_config(AutoConfig.from_pretrained(folder))
    model.tie_weights()
    return model.num_parameters()
