"""`t5mpi embed` on proteins, against the steps of their authors' scripts over transformers."""

import random
import re

import h5py
import numpy as np
import pytest
from embedding import Embedding, assert_near, hidden_states, keys_of, load_encoder, read_arrays
from launch import EVERY_COMBINATION
from model_folders import save_model
from tiny import write_jsonl

AMINO_ACIDS = "ALGVSREDTIPKFQNYMHWC"
LETTERS = AMINO_ACIDS + "XBOUZ"


def generated_protein(length):
    return "".join(random.Random(length).choices(LETTERS, k=length))


PROTEINS = {
    "sp|Q2.1|Z_Y a/b > c": generated_protein(70),
    "long": generated_protein(700),
    "é one": "M",
    "rare": "MUZOBX",
}


def write_fasta(path, proteins):
    """In lines of 60, of which the second is in lower case and has a gap."""
    with path.open("w") as file:
        for header, sequence in proteins.items():
            lines = [sequence[start : start + 60] for start in range(0, len(sequence), 60)]
            lines[1:2] = [f"-{line.lower()}" for line in lines[1:2]]
            print(f">{header}", *lines, sep="\n", file=file)
    return path


def save_protein_model(folder, kind):
    """Returns the function from a sequence to ids that the model's authors use."""
    import sentencepiece
    from tokenizers import Tokenizer, models, processors
    from transformers import PreTrainedTokenizerFast, T5Tokenizer

    save_model(folder, vocab_size=160, num_layers=1)
    if kind == "prott5":  # A SentencePiece model of whole words.
        with (folder / "spiece.model").open("wb") as file:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter([" ".join(LETTERS)] * 9),
                model_writer=file,
                model_type="word",
                **{"vocab_size": 28, "pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
                minloglevel=2,
            )
        pieces = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
        return lambda text: [*pieces.encode(" ".join(re.sub("[UZO]", "X", text))), 1]
    specials = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    if kind == "ankh":
        core = Tokenizer(models.Unigram(specials + [(letter, -1.0) for letter in LETTERS], 2))
        core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
        roles = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
        letters = PreTrainedTokenizerFast(tokenizer_object=core, **roles)
        letters.add_tokens(["[NLU]"])
        letters.save_pretrained(folder)
        return lambda text, *first: letters([*first, *text], is_split_into_words=True).input_ids
    pieces = [(f"▁{letter}", -1.0) for letter in ["", *LETTERS, *AMINO_ACIDS.lower()]]
    tokenizer = T5Tokenizer(vocab=specials + pieces, extra_ids=0)
    tokenizer.add_tokens(["<AA2fold>", "<fold2AA>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    return lambda text, first: tokenizer(" ".join([first, *re.sub("[UZO]", "X", text)])).input_ids


class Model:
    def __init__(self, folder, kind):
        self.folder, self.ids = folder, save_protein_model(folder, kind)
        self.encoder = load_encoder(folder)

    def residues(self, sequence, *prefix):
        states = hidden_states(self.encoder, self.ids(sequence, *prefix))
        assert len(states) == len(prefix) + len(sequence) + 1
        return states[len(prefix) : -1]

    def job(self, folder, proteins=PROTEINS):
        return Embedding(folder, self.folder, write_fasta(folder / "proteins.fasta", proteins))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    kinds = ("prott5", "prostt5", "ankh")
    return {kind: Model(tmp_path_factory.mktemp(kind), kind) for kind in kinds}


@pytest.mark.parametrize(
    ("kind", "prefix", "ranks", "overrides"),
    [
        ("prott5", [], 1, []),
        ("prott5", [], 3, ["embed.batch_tokens=5"]),
        ("prostt5", ["<AA2fold>"], 1, []),
        ("ankh", [], 1, []),
        ("ankh", ["[NLU]"], 1, ["data.source_prefix=[NLU]"]),
    ],
)
def test_fasta_becomes_prottrans_layout_with_no_truncation(
    tmp_path, models, kind, prefix, ranks, overrides
):
    job = models[kind].job(tmp_path)
    job.run("", *overrides, ranks=ranks)
    per_residue = job.arrays("residues.h5", "embed.pooling=none", *overrides, ranks=ranks)
    names = ["sp|Q2_1|Z_Y a_b  c", "long", "é one", "rare"]
    assert list(per_residue) == names
    with h5py.File(tmp_path / "run/embeddings.h5") as per_protein:
        assert set(per_protein) == set(names) and per_protein.attrs["form"] == kind.encode()
        for name, sequence in zip(names, PROTEINS.values(), strict=True):
            expected = models[kind].residues(sequence, *prefix)
            assert_near(per_residue[name], expected)
            assert_near(per_protein[name][...], expected.mean(0))


def test_3di_letters_are_read_in_lower_case(tmp_path, models):
    job = models["prostt5"].job(tmp_path, {"a": "dvVVqlp"})
    found = job.arrays("out.h5", "embed.form=prostt5-3di", "embed.pooling=none")
    assert_near(found["a"], models["prostt5"].residues("dvvvqlp", "<fold2AA>"))


def test_a_matrix_has_the_keys_and_a_stop_is_no_residue(tmp_path, models):
    job = models["prott5"].job(tmp_path, {"sp|P1.2|A": "MBJK*", "b c": "M*K"})
    settings = ["embed.layout=matrix", "embed.key=accession", "embed.rare_residues=UZOBJ*"]
    found = job.arrays("out.h5", *settings)
    expected = [models["prott5"].residues(sequence).mean(0) for sequence in ("MXXKX", "MXK")]
    assert keys_of(found) == ["P1.2", "b"]
    assert_near(found["embeddings"], np.stack(expected))
    job = models["prott5"].job(tmp_path, {"a": "MXK*"})
    assert_near(job.arrays("out.npy")["embeddings"][0], expected[1])
    assert 'proteins.fasta:1: a "*" at the end' in job.log


def test_a_column_of_sequences_is_not_read_as_text(tmp_path, models):
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"source_text": t} for t in ("MKV", "M K V")])
    found = Embedding(tmp_path, models["prott5"].folder, rows).arrays("out.h5")["embeddings"]
    assert_near(found, np.stack([models["prott5"].residues("MKV").mean(0)] * 2))


def test_many_proteins_keep_their_order(tmp_path, models):
    """They are enough to pass through HDF5's cache, and to deepen its indexes."""
    proteins = {f"p{index * 7919 % 5003}": "MK"[: 1 + index % 2] for index in range(5003)}
    output = models["prott5"].job(tmp_path, proteins).run("out.h5", "embed.pooling=none")
    with h5py.File(output) as file:
        assert list(file["/"]) == list(proteins)
        for name in list(proteins)[::417]:
            assert_near(file[name][...], models["prott5"].residues(proteins[name]))


def test_a_long_protein_takes_memory_linear_in_its_length(tmp_path, models):
    def peak(length):
        job = models["prott5"].job(tmp_path, {"a": generated_protein(length)})
        kib = job.peak_kib("out.h5", "embed.pooling=none")
        assert len(read_arrays(tmp_path / "out.h5")["a"]) == length
        return kib

    length = 35_000 if EVERY_COMBINATION else 8_000
    assert peak(length) - peak(10) < 3 * length  # One head's scores would take 31 KiB a residue.


@pytest.mark.parametrize(
    ("proteins", "overrides", "message"),
    [
        ({"a": "M", "b": "K", "a ": "V"}, "", r'fasta:5: the key "a" is repeated: .*fasta:1 has'),
        ({"a.1": "M", "a/1": "K"}, "", r'fasta:3: the key "a_1" is repeated: .* have become "_"'),
        ({"a": "M", "b": "MK*V"}, "", r'fasta:3: .* not fit its residues: "\*", at position 3'),
        ({"a": "MJ"}, "", 'not fit its residues: "J", .* embed.rare_residues = "UZOJ"'),
        ({"a": "MK"}, "model.tokenizer=bytes model.preset=t5-small", 'no single token for "M"'),
        ({"a": "MK"}, "embed.form=prostt5", "<AA2fold>, which is no token of this model"),
        ({"a": "M" * 65_001}, "", "fasta:1: this sequence has more than the limit of 65000"),
    ],
)
def test_a_bad_protein_gets_one_message(tmp_path, models, proteins, overrides, message):
    job, ranks = models["prott5"].job(tmp_path, proteins), 2 if "b" in proteins else 1
    assert re.search(message, job.refusal("out.h5", *overrides.split(), ranks=ranks))
