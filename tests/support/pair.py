"""One generated model and its rows, in t5mpi and in transformers."""

import oracle
from model_folders import save_model, use_bytes
from tiny import Tiny

ARCHITECTURES = {
    "original": {},
    "gated": {"tied": False, "scaled": False, "feed_forward_proj": "gated-gelu"},
    "erf": {"feed_forward_proj": "gelu", "num_decoder_layers": 3},
    "silu": {
        "tied": False,
        "feed_forward_proj": "gated-silu",
        "relative_attention_num_buckets": 8,
        "relative_attention_max_distance": 20,
    },
}
FP64 = ["run.device=reference", "run.precision=fp64"]


class Pair:
    """One generated model and its rows, for t5mpi and for transformers."""

    def __init__(self, folder, architecture, dtype="float32", longest=30, **sizes):
        self.tiny = Tiny(folder, rows=20, longest=longest)
        model = folder / "start"
        made = save_model(model, **ARCHITECTURES[architecture], **sizes)
        if made.lm_head.weight is not made.shared.weight:
            made.lm_head.weight.data *= made.config.d_model**-0.5
            made.save_pretrained(model)
        use_bytes(model)
        self.tiny.input.write_text(
            '[run]\ndevice = "cpu"\nprecision = "fp32"\n[model]\nfrom = "start"\ndropout = 0.0\n'
            '[data]\ntrain = "train.jsonl"\nshuffle = false\n'
        )
        self.model = oracle.load_model(model, dtype)

    def loss(self, step, smoothing=0.0, z_loss=0.0):
        """Batches of 8, 8 and 4 rows, over and over."""
        import torch

        first = (step - 1) % 3 * 8
        batch = oracle.byte_batch(self.tiny.rows[first : first + 8])
        logits, labels = oracle.logits_and_labels(self.model, *batch)
        loss = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)
        return loss + z_loss * logits.logsumexp(-1).square().mean()

    def gradients(self, loss):
        self.model.zero_grad()
        loss.backward()
        return oracle.arrays(self.model, lambda parameter: parameter.grad)
