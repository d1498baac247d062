"""Generated checkpoints in T5X's layout, written with flax and tensorstore."""

import itertools
import json
from unittest import mock

import numpy as np
from launch import t5mpi

KERNELS = {"q": "query", "k": "key", "v": "value", "o": "out"}
SUBLAYERS = {
    "encoder": [("attention", "attention"), ("mlp", "mlp")],
    "decoder": [
        ("self_attention", "self_attention"),
        ("encoder_decoder_attention", "cross_attention"),
        ("mlp", "mlp"),
    ],
}


def t5x_name(name, bias_per_layer):
    if name in ("shared.weight", "lm_head.weight"):
        return "token_embedder/embedding" if "shared" in name else "decoder/logits_dense/kernel"
    stack, *words, module, _ = name.split(".")
    if module == "final_layer_norm":
        return f"{stack}/{stack}_norm/scale"
    layer = f"{stack}/layers_{words[1]}"
    sublayer, norm = SUBLAYERS[stack][int(words[3])]
    if module == "relative_attention_bias":
        return f"{layer if bias_per_layer else stack}/relpos_bias/rel_embedding"
    if module == "global_relative_attention_bias":
        return f"{stack}/side_relpos_bias/rel_embedding"
    if module == "global_input_layer_norm":
        return f"{layer}/attention/T5LayerNorm_0/scale"
    if module == "layer_norm":
        return f"{layer}/pre_{norm}_layer_norm/scale"
    if module == "classifier":
        return f"{layer}/mlp/router/router_weights/w/kernel"
    inner = "/expert" if "experts" in words else ""
    return f"{layer}/{sublayer}{inner}/{KERNELS.get(module, module)}/kernel"


def t5x_arrays(tensors, scanned=False):
    """Arrays under transformers' names, as T5X names and shapes them. Scanned, that is as umT5."""
    groups = {}
    for name in sorted(tensors, key=lambda name: (len(name), name)):
        array = np.asarray(tensors[name])
        groups.setdefault(t5x_name(name, scanned), []).append(
            array if "shared" in name else array.T
        )
    arrays = {name: np.stack(g) if "/expert/" in name else g[0] for name, g in groups.items()}
    return scan(arrays) if scanned else arrays


def scan(arrays):
    heads = len(arrays["encoder/layers_0/relpos_bias/rel_embedding"])
    scanned = {name: array for name, array in arrays.items() if "/layers_" not in name}
    for name in [name for name in arrays if "/layers_0/" in name]:
        names = (name.replace("layers_0", f"layers_{i}") for i in itertools.count())
        layers = [arrays[n] for n in itertools.takewhile(arrays.__contains__, names)]
        if "attention/out" in name:
            layers = [array.reshape(heads, -1, array.shape[1]) for array in layers]
        elif "attention/" in name:
            layers = [array.reshape(len(array), heads, -1) for array in layers]
        scanned[name.replace("layers_0", name.split("/")[0])] = np.stack(layers, axis=1)
    return scanned


def tree_of(leaves):
    from flax.traverse_util import unflatten_dict

    return unflatten_dict(leaves, sep="/")


def packed(leaves, piece_bytes=2**30):
    """flax cuts up an array of more than `piece_bytes`."""
    from flax import serialization

    state = {"step": np.int32(7), "param_states": {"rate": 0.5, "offset": -300, "unused": None}}
    with mock.patch.object(serialization, "MAX_CHUNK_SIZE", piece_bytes):
        optimizer = {"target": tree_of(leaves), "state": state}
        return serialization.msgpack_serialize({"version": 3, "optimizer": optimizer})


def create_zarr(folder, name, shape, dtype, parts=2, **metadata):
    """Returns the open array, and the specification that stands for it in the checkpoint."""
    import tensorstore

    chunks = [min(side, side // parts + 1) for side in shape]  # So the last ones are not full.
    metadata = {"compressor": {"id": "gzip"}, "shape": shape, "chunks": chunks, **metadata}
    kvstore = {"driver": "file", "path": "target." + name.replace("/", ".") + "/"}
    spec = {"driver": "zarr", "dtype": dtype, "kvstore": kvstore, "metadata": metadata}
    placed = {**spec, "kvstore": {**kvstore, "path": f"{folder}/{kvstore['path']}"}}
    context = tensorstore.Context({"file_io_sync": False})
    store = tensorstore.open(placed, create=True, context=context).result()
    return store, tensorstore.Spec(spec).to_json()


def save_t5x(folder, arrays, **options):
    """As T5X does: vectors go in the msgpack file, and other arrays in zarr folders."""
    leaves = dict(arrays)
    for name, array in arrays.items():
        if array.ndim > 1:
            store, leaves[name] = create_zarr(
                folder, name, array.shape, array.dtype.name, **options
            )
            store.write(array).result()
    (folder / "checkpoint").write_bytes(packed(leaves))
    return folder


def save_ocdbt(folder, arrays, config=None, compressor="zstd", driver="zarr"):
    """Arrays under Orbax's names in a store of tensorstore's, which `config` gives any depth."""
    import tensorstore

    base = {"driver": "ocdbt", "base": f"file://{folder}/", "config": config or {}}
    context = tensorstore.Context({"file_io_sync": False})
    with tensorstore.Transaction(atomic=True) as transaction:
        for name, array in arrays.items():
            kvstore = {**base, "path": "target." + name.replace("/", ".") + "/"}
            packing = {"compressor": compressor and {"id": compressor}} if driver == "zarr" else {}
            tensorstore.open(
                {"driver": driver, "kvstore": kvstore, "metadata": packing},
                create=True,
                dtype=array.dtype,
                shape=array.shape,
                chunk_layout=tensorstore.ChunkLayout(chunk_shape=[s // 2 + 1 for s in array.shape]),
                context=context,
                transaction=transaction,
            ).result().write(array).result()
    return folder


def generated_tensors(
    gated=True, tied=False, experts=0, bias_per_layer=False, layers=(4, 2), **sizes
):
    """Random arrays under transformers' names."""
    vocab, d, ff, heads, head = (
        {"vocab": 384, "d": 12, "ff": 20, "heads": 3, "head": 5} | sizes
    ).values()
    shapes = {"shared": (vocab, d)} | ({} if tied else {"lm_head": (vocab, d)})
    network = dict.fromkeys(["wi_0", "wi_1"] if gated else ["wi"], (ff, d)) | {"wo": (d, ff)}
    attention = dict.fromkeys("qkv", (heads * head, d)) | {"o": (d, heads * head)}
    for stack, count in zip(SUBLAYERS, layers, strict=True):
        shapes[f"{stack}.final_layer_norm"] = (d,)
        for layer in range(count):
            parts = [{f"SelfAttention.{name}": shape for name, shape in attention.items()}]
            if layer == 0 or bias_per_layer:
                parts[0]["SelfAttention.relative_attention_bias"] = (32, heads)
            if stack == "decoder":
                parts.append({f"EncDecAttention.{n}": shape for n, shape in attention.items()})
            owners = ["mlp" if experts else "DenseReluDense"]
            parts.append({})
            if experts and layer % 2:
                owners = [f"mlp.experts.expert_{expert}" for expert in range(experts)]
                parts[-1]["mlp.router.classifier"] = (experts, d)
            parts[-1] |= {f"{o}.{name}": shape for o in owners for name, shape in network.items()}
            for place, part in enumerate(parts):
                for name, shape in {**part, "layer_norm": (d,)}.items():
                    shapes[f"{stack}.block.{layer}.layer.{place}.{name}"] = shape
    draw = np.random.default_rng(0)
    return {f"{name}.weight": draw.standard_normal(shape, "f4") for name, shape in shapes.items()}


def assert_holds(output, tensors):
    from safetensors.numpy import load_file

    found = load_file(output / "model.safetensors")
    assert found.keys() == tensors.keys()
    for name, expected in tensors.items():
        assert np.array_equal(found[name], expected.astype("f4")), name
    return json.loads((output / "config.json").read_text())


def assert_loads(path, output, tensors, **options):
    """Returns the log and the configuration."""
    log = t5mpi("export", path, output, **options).stderr
    assert "warning" not in log
    return log, assert_holds(output, tensors)
