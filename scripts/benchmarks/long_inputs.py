"""LongT5's training step beside transformers', and how it grows with the source."""

from collections.abc import Iterator

from measuring import Figure, Setup, Word, measure, peer, rounded

SOURCE, TARGET = 4096, 114
GROWTH = (1600, 16000)


def bench(setup: Setup, model: str, source: int, *settings: str) -> list[Word]:
    """The command for the step that torch_step.py takes."""
    lengths = [f"data.max_source_tokens={source}", f"data.max_target_tokens={TARGET}"]
    step = ["model.dropout=0.1", "train.batch_size=1", "train.steps=1"]
    return setup.t5mpi("bench", f"model.preset={model}", *lengths, *step, *settings)


def beside_transformers(setup: Setup) -> Iterator[Figure]:
    model = "long-t5-tglobal-base"
    ours = measure(*bench(setup, model, SOURCE, "grid.recompute=layers"))
    step: dict[str, Word] = dict(model=model, batch=1, source=SOURCE, target=TARGET, steps=1)
    theirs = measure(*peer("torch_step.py", device=setup.device, **step), "--warm-up=64")
    yield Figure(f"{model}, {SOURCE} tokens", ours["step_s"], "PyTorch", theirs["step_s"])
    yield Figure("its memory", ours["peak_gib"], "PyTorch", theirs["peak_gib"], "GiB")


def growth(setup: Setup) -> Iterator[Figure]:
    settings = ["model.encoder_layers=1", "model.decoder_layers=1", "grid.recompute=none"]
    short, long = (measure(*bench(setup, "long-t5-local-base", n, *settings)) for n in GROWTH)
    before, after = (run["ops"]["attend"] + run["ops"]["attend_backward"] for run in (short, long))
    case, other = f"long-t5-local-base, 1 + 1 layers, {GROWTH[0]} tokens", f"{GROWTH[1]} tokens"
    remark = f"attention alone: {rounded(after / before)}"
    yield Figure(case, short["step_s"], other, long["step_s"], remark=remark)
    yield Figure("its memory", short["peak_gib"], other, long["peak_gib"], "GiB")


def long_inputs(setup: Setup) -> Iterator[Figure]:
    """A training step on one long source"""
    for part in (beside_transformers, growth):
        with setup.going_on():
            yield from part(setup)
