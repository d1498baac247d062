"""The bytes that Adafactor's kernels read and write, counted by the traced emulator."""

import emulated
import launch

MODEL = """
    run.device=cuda run.precision=bf16 model.preset=t5-v1_1-small model.d_model=128 model.d_ff=128
    model.heads=2 model.vocab_size=128 model.encoder_layers=1 model.decoder_layers=1
    data.max_source_tokens=2 data.max_target_tokens=2 train.batch_size=1 train.steps=1
""".split()
PARAMETERS, SIDES = 20 * 128 * 128, 20 * 2 * 128  # Of the matrices.
UPDATES = 3  # That `bench` takes for one timed step.
ADAMW = 4 + 16 + 12 + 2  # The norm; four arrays read and three written; the bf16 copy.
FIRST_MEASURE = 14  # Of the masters, once in a run.


def test_adafactor_moves_22_bytes_a_parameter(tmp_path):
    """All else in the two runs is the same. A row's or a column's own sums come on top."""
    moved = {}
    for name in ["adamw", "adafactor"]:
        env = emulated.machine(counts=tmp_path / name)
        traced = emulated.FOLDER / "t5mpi-traced"
        launch.t5mpi("bench", *MODEL, f"optimizer.name={name}", program=traced, env=env)
        moved[name] = emulated.counts(tmp_path / name)[0]["kernel_bytes"] / PARAMETERS
    each = ADAMW + (moved["adafactor"] - FIRST_MEASURE - moved["adamw"]) / UPDATES
    assert 22 <= each < 22 + 48 * SIDES / PARAMETERS
