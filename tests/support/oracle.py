"""transformers, set up to compute what t5mpi should."""

import types


def exact_norm(norm, x):
    return norm.weight * x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()


def load_model(folder, dtype="float32"):
    import torch
    from transformers import T5ForConditionalGeneration
    from transformers.models.t5.modeling_t5 import T5LayerNorm

    model = T5ForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
    model = model.to(getattr(torch, dtype)).eval()
    for norm in model.modules():
        if isinstance(norm, T5LayerNorm):  # Its own forward drops to fp32.
            norm.forward = types.MethodType(exact_norm, norm)
    return model


def byte_ids(text):
    return [byte + 3 for byte in text.encode()] + [1]


def padded(rows, filler):
    import torch

    width = max(map(len, rows))
    return torch.tensor([row + [filler] * (width - len(row)) for row in rows])


def encoder_inputs(sources):
    ids = padded(sources, -1)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def logits_and_labels(model, sources, targets):
    """The logits of every real target token, with its label."""
    labels = padded(targets, -100)
    inputs = model.prepare_decoder_input_ids_from_labels(labels)
    logits = model(**encoder_inputs(sources), decoder_input_ids=inputs, use_cache=False).logits
    return logits[labels >= 0], labels[labels >= 0]


def byte_batch(rows):
    return [byte_ids(r["source_text"]) for r in rows], [byte_ids(r["target_text"]) for r in rows]


def mean_loss(model, sources, targets, batch_size=16):
    import torch

    total = 0.0
    with torch.no_grad():
        for first in range(0, len(sources), batch_size):
            batch = slice(first, first + batch_size)
            logits, labels = logits_and_labels(model, sources[batch], targets[batch])
            total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum").item()
    return total / sum(map(len, targets))


def arrays(model, of=lambda parameter: parameter):
    """The parameters, or something of each, under their names in a checkpoint."""
    return {
        name: of(parameter).detach().numpy().copy() for name, parameter in model.named_parameters()
    }


def generate(model, sources, vocabulary, batch_size=16, **options):
    """For each source, its candidates' ids up to the end token."""
    unused = list(range(vocabulary, model.config.vocab_size))
    each = options.get("num_return_sequences", 1)
    outputs = []
    for first in range(0, len(sources), batch_size):
        inputs = encoder_inputs(sources[first : first + batch_size])
        for ids in model.generate(**inputs, suppress_tokens=unused, **options)[:, 1:].tolist():
            outputs.append(ids[: ids.index(1) + 1] if 1 in ids else ids)
    return [outputs[first : first + each] for first in range(0, len(outputs), each)]


def log_probability(model, source, target):
    return -mean_loss(model, [source], [target]) * len(target)
