"""T5X checkpoints, written with flax and tensorstore and read by `t5mpi export`."""

import os
import shutil

import numpy as np
import pytest
from launch import t5mpi
from model_folders import LFS_POINTER, edit_json, refusal
from t5x_checkpoints import (
    assert_holds,
    assert_loads,
    create_zarr,
    generated_tensors,
    packed,
    save_t5x,
    t5x_arrays,
)

QUERY = "encoder/layers_1/attention/query/kernel"
QUERY_FOLDER = "target." + QUERY.replace("/", ".")
T5_1_1 = {"model_type": "t5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
SIZES = {"d_model": 12, "d_ff": 20, "num_heads": 3, "num_layers": 4, "num_decoder_layers": 2}


@pytest.fixture(scope="module")
def tensors():
    return generated_tensors()


@pytest.fixture(scope="module")
def original(tmp_path_factory, tensors):
    return save_t5x(tmp_path_factory.mktemp("original"), t5x_arrays(tensors), parts=1)


@pytest.fixture
def checkpoint(tmp_path, original):
    return shutil.copytree(original, tmp_path / "checkpoint_7")


def one_file(folder, arrays, **options):
    (folder / "checkpoint_0").write_bytes(packed(arrays, **options))
    return folder / "checkpoint_0"


def write_input(folder, model):
    (folder / "rows.csv").write_text("source_text,target_text\na,b\n")
    (folder / "input.toml").write_text(
        f'model.from = "{model}"\nmodel.tokenizer = "bytes"\ndata.train = "rows.csv"\n'
        'run.device = "cpu"\nrun.output = "run"\ntrain.steps = 0\n'
    )
    return folder / "input.toml"


@pytest.mark.parametrize(
    ("options", "preset", "keys"),
    [
        ({}, "byt5-small", T5_1_1),
        ({"gated": False, "tied": True}, "t5-small", {"feed_forward_proj": "relu"}),
        ({"bias_per_layer": True}, "umt5-small", {**T5_1_1, "model_type": "umt5"}),
        (
            {"gated": False, "tied": True, "experts": 11},
            "switch-base-8",
            {"num_experts": 11, "num_sparse_encoder_layers": 2, "scale_decoder_outputs": True},
        ),
    ],
    ids=["gated", "tied", "scanned", "switch"],
)
@pytest.mark.sanitize
def test_each_layout_loads_to_identical_weights(tmp_path, options, preset, keys):
    tensors = generated_tensors(**options)
    arrays = t5x_arrays(tensors, scanned="bias_per_layer" in options)
    log, config = assert_loads(save_t5x(tmp_path / "in", arrays), tmp_path / "out", tensors)
    assert f"like those of {preset}" in log
    assert config.items() >= {**SIZES, "d_kv": 5, **keys}.items()


def test_a_longt5_is_known_by_its_global_tokens(tmp_path, tensors):
    module = "TransientGlobalSelfAttention"
    long = {
        name.replace("SelfAttention", module) if name.startswith("encoder") else name: array
        for name, array in tensors.items()
    }
    draw, name = (
        np.random.default_rng(1),
        "encoder.block.{}.layer.0." + module + ".global_{}.weight",
    )
    long[name.format(0, "relative_attention_bias")] = draw.standard_normal((32, 3), "f4")
    long |= {name.format(i, "input_layer_norm"): draw.standard_normal(12, "f4") for i in range(4)}
    path = one_file(tmp_path, t5x_arrays(long))
    long |= {f"{s}.embed_tokens.weight": long["shared.weight"] for s in ("encoder", "decoder")}
    _, config = assert_loads(path, tmp_path / "out", long)
    keys = ["model_type", "encoder_attention_type", "local_radius", "global_block_size"]
    assert [config[key] for key in keys] == ["longt5", "transient-global", 127, 16]


def test_a_grid_reads_its_shares_of_a_scanned_model(tmp_path):
    tensors = generated_tensors(bias_per_layer=True, vocab=400)
    path = one_file(tmp_path, t5x_arrays(tensors, scanned=True))
    t5mpi(write_input(tmp_path, path), "grid.model=2", "grid.shard=parameters", ranks=4)
    assert_holds(tmp_path / "run" / "model", tensors)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_file_loads_with_its_arrays_in_pieces(tmp_path, tensors, dtype):
    import ml_dtypes  # noqa: F401 (It gives numpy bfloat16.)

    tensors = {name: array.astype(dtype) for name, array in tensors.items()}
    assert_loads(
        one_file(tmp_path, t5x_arrays(tensors), piece_bytes=700), tmp_path / "out", tensors
    )


def test_other_types_and_compressors_load(tmp_path, tensors):
    import ml_dtypes

    arrays, tensors = t5x_arrays(tensors), dict(tensors)
    ways = {
        "q": ("query", ml_dtypes.bfloat16, {"compressor": None}),
        "k": ("key", ml_dtypes.bfloat16, {"compressor": {"id": "zstd"}}),
        "v": ("value", np.float16, {"dimension_separator": "/"}),
    }
    for ours, (theirs, dtype, metadata) in ways.items():
        name, path = (
            f"encoder.block.1.layer.0.SelfAttention.{ours}.weight",
            QUERY.replace("query", theirs),
        )
        tensors[name] = tensors[name].astype(dtype)
        store, arrays[path] = create_zarr(
            tmp_path, path, (12, 15), np.dtype(dtype).name, **metadata
        )
        store.write(tensors[name].T).result()
    # As in version 2 of the checkpoints, and older versions of tensorstore.
    edit_json(tmp_path / QUERY_FOLDER / ".zarray", dtype="<u2")
    arrays[QUERY]["path"] = arrays[QUERY]["kvstore"].pop("path").rstrip("/")
    assert_loads(one_file(tmp_path, arrays), tmp_path / "out", tensors)


def test_the_newest_finished_checkpoint_of_a_folder_is_taken(checkpoint, tensors):
    checkpoint.rename(checkpoint.parent / "checkpoint_100")
    for name in ["checkpoint_99", "checkpoint_200.tmp-1700000000"]:
        (checkpoint.parent / name).mkdir()
        (checkpoint.parent / name / "checkpoint").write_text("another")
    log, _ = assert_loads(checkpoint.parent, checkpoint.parent / "out", tensors, ranks=2)
    assert log.count("checkpoint_100/checkpoint: T5X stores only shapes") == 1


def test_tokenize_takes_a_checkpoint(original):
    assert t5mpi("tokenize", original, stdin="a\n").stdout == "100 1\n"


def test_heads_of_256_mean_ul2_whose_last_norm_has_no_scale(tmp_path):
    tensors = generated_tensors(tied=True, heads=1, head=256)
    arrays = t5x_arrays(tensors)
    del arrays["decoder/decoder_norm/scale"]
    tensors["decoder.final_layer_norm.weight"][:] = 1
    log, config = assert_loads(one_file(tmp_path, arrays), tmp_path / "out", tensors)
    assert "those of ul2, so it is assumed to have gated SiLU" in log
    assert config["feed_forward_proj"] == "gated-silu" and config["scale_decoder_outputs"]


@pytest.mark.parametrize(
    ("vocabulary", "preset", "tokenizer"),
    [(250112, "mt5-small", "google/mt5-small"), (32128, "t5-v1_1-small", "google-t5/t5-small")],
)
def test_the_vocabulary_tells_the_family_and_the_tokenizer(tmp_path, vocabulary, preset, tokenizer):
    path = one_file(tmp_path, t5x_arrays(generated_tensors(vocab=vocabulary, d=2)))
    empty_cache = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    log = t5mpi("export", path, tmp_path / "out", env=empty_cache, expect=2).stderr
    assert f"like those of {preset}" in log and f"{tokenizer}: there is no such folder" in log


def test_a_wrong_or_missing_array_is_refused_by_name(tmp_path, tensors):
    arrays = t5x_arrays(tensors)
    expected = f"{QUERY} has shape [15, 12], but the rest of the checkpoint gives it [12, 15]"
    assert expected in refusal(one_file(tmp_path, {**arrays, QUERY: arrays[QUERY].T}))
    quantized = {**arrays, QUERY: arrays[QUERY].astype("i1")}
    assert f"{QUERY} has type int8" in refusal(one_file(tmp_path, quantized))
    for gone in ["encoder/layers_2/", "decoder/decoder_norm/"]:
        rest = {name: array for name, array in arrays.items() if gone not in name}
        assert f"the array {gone}" in refusal(one_file(tmp_path, rest))
    path = one_file(tmp_path, {**arrays, "encoder/prompt": arrays[QUERY]})
    assert "no place for encoder/prompt" in refusal(path)
    t5mpi(write_input(tmp_path, path), "model.load_skip=encoder/prompt")
    assert_holds(tmp_path / "run" / "model", tensors)


@pytest.mark.sanitize
def test_damaged_files_are_refused_by_name(checkpoint):
    output, chunk = checkpoint.parent / "out", checkpoint / QUERY_FOLDER / "0.0"
    body = chunk.read_bytes()
    for damaged, words in [
        (body[:-9], "this chunk is damaged"),
        (body[:99] + bytes([body[99] ^ 1]) + body[100:], "this chunk is damaged"),
        (body * 2, "this chunk does not have 720 bytes"),
        (LFS_POINTER.encode(), "this is a Git LFS pointer"),
    ]:
        chunk.write_bytes(damaged)
        assert f"{chunk}: {words}" in t5mpi("export", checkpoint, output, expect=2).stderr
        assert not list(output.glob("*"))
    chunk.unlink()
    assert f"{chunk}: this chunk is missing" in refusal(checkpoint)
    (chunk.parent / ".zarray").unlink()
    assert f"{QUERY_FOLDER}/.zarray: it is missing" in refusal(checkpoint, ranks=2)
    os.truncate(checkpoint / "checkpoint", 3000)
    assert "checkpoint: the file is cut short" in refusal(checkpoint)
    (checkpoint / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-1000000"')
    assert "TensorFlow's cannot be read" in refusal(checkpoint)


def test_a_missing_chunk_is_the_declared_fill_value(checkpoint, tensors):
    edit_json(checkpoint / QUERY_FOLDER / ".zarray", fill_value=0.5)
    (checkpoint / QUERY_FOLDER / "0.0").unlink()
    name = "encoder.block.1.layer.0.SelfAttention.q.weight"
    filled = {**tensors, name: np.full_like(tensors[name], 0.5)}
    assert_loads(checkpoint, checkpoint.parent / "out", filled)
