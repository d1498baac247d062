"""Models by name, against a mock hub, with huggingface_hub as the other user of the cache."""

import fcntl
import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pytest
from launch import environment, start, t5mpi
from mock_hub import MockHub, Request, etag_of
from model_folders import (
    assert_same_tensors,
    edit_json,
    save_bin,
    save_model,
    tensors_of,
    use_bytes,
)
from sentence_folders import save_embedder
from tokenizing import encode, save_codet5_style

NAME, WEIGHTS = "acme/tiny", "model.safetensors"
UNSET = "HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH".split()
SWITCHES = ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"]
Files = dict[str, bytes]


def files_of(folder, **options):
    save_model(folder, **options)
    use_bytes(folder)
    (folder / "generation_config.json").unlink()
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return files_of(tmp_path_factory.mktemp("model"))


@pytest.fixture
def hub(files, tmp_path, monkeypatch):
    mock = MockHub()
    mock.publish(dict(files))
    mock.cache = tmp_path / "home" / "hub" / "models--acme--tiny"
    for variable in [*UNSET, *SWITCHES]:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", mock.url + "/")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    yield mock
    mock.stop()


def fetch(name=NAME, **options):
    return t5mpi("export", name, "out", **options).stderr


def cached(hub):
    snapshot = hub.cache / "snapshots" / (hub.cache / "refs" / "main").read_text()
    return {path.name: path.read_bytes() for path in snapshot.iterdir()}


def downloads(hub):
    return [request for request in hub.requests if request.server == "store"]


def leave_partial(hub, files, body):
    (hub.cache / "blobs").mkdir(parents=True)
    (hub.cache / "blobs" / f"{etag_of(WEIGHTS, files[WEIGHTS])}.incomplete").write_bytes(body)


def test_one_rank_downloads_and_later_runs_make_no_request(hub, files):
    fetch(ranks=3)
    assert cached(hub) == files and len(downloads(hub)) == 1
    hub.requests.clear()
    fetch()
    assert hub.requests == []


def test_huggingface_hub_reads_the_cache_written_here(hub, files):
    from huggingface_hub import hf_hub_download, scan_cache_dir

    fetch()
    hub.requests.clear()
    options = {"cache_dir": hub.cache.parent, "endpoint": hub.url}
    for offline in [True, False]:
        path = hf_hub_download(NAME, WEIGHTS, local_files_only=offline, **options)
        assert Path(path).read_bytes() == files[WEIGHTS]
    assert downloads(hub) == []
    report = scan_cache_dir(hub.cache.parent)
    assert not report.warnings and [repo.nb_files for repo in report.repos] == [len(files)]


def test_a_cache_written_by_huggingface_hub_needs_no_request(hub, files, tmp_path):
    from huggingface_hub import hf_hub_download

    for name in files:
        hf_hub_download(NAME, name, cache_dir=tmp_path / "elsewhere", endpoint=hub.url)
    hub.requests.clear()
    fetch(env={"HF_HUB_CACHE": str(tmp_path / "elsewhere")})
    assert hub.requests == []


def test_a_tokenizer_of_pieces_and_merges_is_fetched_once(hub, tmp_path):
    folder = save_codet5_style(tmp_path / "pairs")
    hub.publish({path.name: path.read_bytes() for path in folder.iterdir()})
    assert encode(NAME, ["the park"]) == encode(folder, ["the park"])
    hub.requests.clear()
    assert encode(NAME, [""]) == [[1, 2]] and hub.requests == []


def test_tokenize_fetches_no_weights(hub):
    assert t5mpi("tokenize", NAME, stdin="a\n").stdout == "100 1\n"
    assert WEIGHTS not in cached(hub)


@pytest.mark.sanitize
def test_shards_come_from_one_commit_though_the_branch_moves(hub, tmp_path):
    sharded = files_of(tmp_path / "sharded", shard_size="40KB")
    hub.publish(sharded)

    def move_branch(request, *answer):
        hub.publish({name: b"newer" for name in sharded})
        return answer

    hub.tamper = move_branch
    fetch()
    assert cached(hub) == sharded


@pytest.mark.parametrize("shards", [1, 2])
def test_bin_files_are_fetched_only_where_there_are_no_safetensors(hub, files, tmp_path, shards):
    model = save_model(tmp_path / "both")
    save_bin(tmp_path / "both", model.state_dict(), shards=shards)
    bins = {path.name: path.read_bytes() for path in (tmp_path / "both").glob("pytorch*")}
    hub.publish({**files, **bins})
    fetch(env={"HF_HOME": str(tmp_path / "other")})
    assert [Path(request.path).name for request in downloads(hub)] == [WEIGHTS]

    del hub.commits[hub.main][WEIGHTS]
    fetch()
    assert cached(hub) == hub.commits[hub.main]
    assert_same_tensors(tensors_of(tmp_path / "out"), tensors_of(tmp_path / "both"))
    hub.requests.clear()
    fetch()
    assert hub.requests == []


def test_a_run_keeps_its_commit_though_the_branch_moves(hub, files, tmp_path):
    (tmp_path / "rows.csv").write_text("source_text,target_text\na,b\n")
    (tmp_path / "a.toml").write_text(f'model.from = "{NAME}"\ndata.train = "rows.csv"\n')
    first, run = hub.main, tmp_path / "runs" / "a"
    t5mpi("a.toml", "train.steps=0")
    assert f'revision = "{first}"' in (run / "settings.toml").read_text()
    base = json.loads((run / "model" / "run.json").read_text())["base"]
    assert (base["name"], base["commit"]) == (NAME, first)

    hub.publish({**files, WEIGHTS: files[WEIGHTS][:-4] + bytes(4)})
    t5mpi(run, "run.output=again", env={"HF_HOME": str(tmp_path / "empty")})
    assert_same_tensors(tensors_of(tmp_path / "again" / "model"), tensors_of(run / "model"))
    assert not list((tmp_path / "empty").rglob("main"))
    refusal = t5mpi(run, f"model.revision={hub.main}", expect=2).stderr
    assert "model.revision is not what" in refusal
    local = ["model.from=again/model", f"model.revision={first}"]
    assert "names no hub model" in t5mpi("check", "a.toml", *local, expect=2).stderr


def test_only_check_moves_to_a_new_commit_and_a_failure_keeps_the_old(hub, files, tmp_path):
    (tmp_path / "rows.csv").write_text("source_text,target_text\na,b\n")
    (tmp_path / "input.toml").write_text(f'model.from = "{NAME}"\ndata.train = "rows.csv"\n')
    fetch()
    newer = {**files, WEIGHTS: files[WEIGHTS][:-4] + bytes(4)}
    hub.publish(newer)
    fetch()
    assert cached(hub) == files

    honest = hub.tamper
    hub.tamper = lambda request, *answer: (410, {}, b"") if request.server == "store" else answer
    assert "the cached copy is used" in t5mpi("check", "input.toml").stderr
    assert cached(hub) == files
    hub.tamper = honest
    t5mpi("check", "input.toml")
    assert cached(hub) == newer
    hub.stop()
    assert "the cached copy is used" in t5mpi("check", "input.toml").stderr


@pytest.mark.sanitize
def test_the_token_reaches_the_hub_and_no_other_host(hub, tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "token").write_text("made-up\n")
    fetch("tiny")
    seen = {(request.server, request.headers["Authorization"]) for request in hub.requests}
    assert seen == {("hub", "Bearer made-up"), ("store", None)}


def test_a_mirror_with_bare_404s_and_busy_spells_serves(hub, files):
    def mirror(request, code, headers, body):
        is_first = [(r.method, r.path) for r in hub.requests].count(request[1:3]) == 1
        if is_first and request.path.endswith(WEIGHTS):
            return (429 if request.method == "HEAD" else 503), {}, b"busy"
        return (404, {}, b"") if code == 404 else (code, headers, body)

    hub.tamper = mirror
    fetch()
    assert cached(hub) == files


@pytest.mark.sanitize
def test_a_broken_transfer_goes_on_from_where_it_stopped(hub, files):
    def cut_once(request, code, headers, body):
        if request.server == "store" and len(downloads(hub)) == 1:
            return code, {**headers, "Content-Length": len(body)}, body[:30000]
        return code, headers, body

    leave_partial(hub, files, files[WEIGHTS][:1000])
    hub.tamper = cut_once
    fetch()
    assert [r.headers["Range"] for r in downloads(hub)] == ["bytes=1000-", "bytes=31000-"]
    assert cached(hub) == files


def test_a_server_that_ignores_ranges_is_read_from_the_start(hub, files):
    leave_partial(hub, files, files[WEIGHTS][:1000])
    hub.tamper = lambda request, *answer: (
        (200, {}, files[WEIGHTS]) if request.server == "store" else answer
    )
    fetch()
    assert cached(hub) == files and len(downloads(hub)) == 1


def test_a_damaged_partial_file_is_downloaded_again(hub, files):
    leave_partial(hub, files, bytes(1000))
    fetch()
    assert cached(hub) == files


@pytest.mark.parametrize("name", [WEIGHTS, "config.json"])
def test_a_file_with_the_wrong_hash_never_enters_the_cache(hub, files, name):
    hub.tamper = lambda request, code, headers, body: (
        (code, headers, body[:-1] + b"?" if body == files[name] else body)
    )
    assert f"{name} arrived twice with the wrong checksum" in fetch(expect=1)
    assert not list(hub.cache.glob(f"blobs/{etag_of(name, files[name])}*"))


def test_two_jobs_share_one_download(hub):
    def slowly(request, *answer):
        time.sleep(1 if request.server == "store" else 0)
        return answer

    hub.tamper = slowly
    jobs = [start("export", NAME, f"out{i}") for i in range(2)]
    messages = [job.communicate(timeout=60)[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0], messages
    assert len(downloads(hub)) == 1


@pytest.mark.parametrize(
    ("header", "words"), [("ETag", "cannot be verified"), ("X-Repo-Commit", "no valid commit")]
)
def test_a_tag_or_commit_that_would_leave_the_cache_is_refused(hub, tmp_path, header, words):
    hub.tamper = lambda request, code, headers, body: (code, {**headers, header: "../../x"}, body)
    assert words in fetch(expect=1)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_repositories_that_cannot_serve_are_refused_with_the_cause(hub, files):
    assert "the hub has no such model" in fetch("acme/typo", expect=2)
    hub.publish({**files, "config.json": b'{"model_type": "gpt2"}'})
    assert 'its "model_type" is "gpt2"' in fetch(expect=2)
    hub.publish({"config.json": files["config.json"], "tf_model.h5": b""})
    assert "has no model.safetensors or pytorch_model.bin" in fetch(expect=2)
    hub.tamper = lambda *answer: (403, {"X-Error-Code": "GatedRepo"}, b"")
    assert "gated" in fetch(expect=2)
    assert downloads(hub) == []


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_variables_forbid_requests(hub, variable):
    assert "t5mpi check" in fetch(env={variable: "True"}, expect=2)
    assert hub.requests == []
    fetch()
    fetch(env={variable: "1"})


def test_with_no_network_it_refuses_at_once_on_every_rank(hub):
    hub.stop()
    message = fetch(ranks=2, expect=2, timeout=20)
    assert message.count("`t5mpi check INPUT` on the login node") == 1


def test_a_silent_network_is_given_up_on(hub):
    hub.servers[0].shutdown()  # Its socket still accepts connections, and nobody answers.
    assert "login node" in fetch(env={"HF_HUB_ETAG_TIMEOUT": "1"}, expect=2, timeout=20)


# ---- Tokens and limits ----


def test_an_expired_token_is_dropped_for_a_public_model_and_named_for_a_private_one(
    hub: MockHub, files: Files
) -> None:
    hub.tamper = lambda request, *answer: (
        (401, {}, b"") if request.headers["Authorization"] else answer
    )
    assert fetch(env={"HF_TOKEN": "expired"}).count("the hub refused your token") == 1
    assert cached(hub) == files
    assert len([request for request in hub.requests if request.headers["Authorization"]]) == 1
    assert "token was refused" in fetch("acme/private", env={"HF_TOKEN": "expired"}, expect=2)


def test_the_token_never_leaves_this_host_without_tls(hub: MockHub) -> None:
    # As the proxy, the mock gets what is meant for the endpoint, whose name is never looked up.
    env = {"HF_TOKEN": "made-up", "http_proxy": hub.store_url, "no_proxy": "", "NO_PROXY": ""}
    message = fetch(env={**env, "HF_ENDPOINT": "http://mirror.invalid"}, expect=2)
    assert "token was not sent" in message and hub.requests
    fetch("acme/private", env=env, expect=2)
    seen = {(request.server, request.headers["Authorization"]) for request in hub.requests}
    assert seen == {("store", None), ("hub", "Bearer made-up")}


def test_an_adapter_beside_a_model_goes_on_its_named_base(
    hub: MockHub, files: Files, tmp_path: Path
) -> None:
    from peft import LoraConfig, get_peft_model

    base = save_model(tmp_path / "base", feed_forward_proj="gelu")
    use_bytes(tmp_path / "base")
    get_peft_model(base, LoraConfig(init_lora_weights=False)).save_pretrained(tmp_path / "adapter")
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path="base")
    hub.publish(files | {path.name: path.read_bytes() for path in tmp_path.glob("adapter/*")})
    fetch()
    t5mpi("export", "adapter", "expected")
    assert_same_tensors(tensors_of(tmp_path / "out"), tensors_of(tmp_path / "expected"))
    assert '"gelu"' in (tmp_path / "out" / "config.json").read_text()


def test_the_token_can_be_held_back(hub: MockHub) -> None:
    env = {"HF_TOKEN": "made-up", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    fetch(env=env)
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in fetch("acme/private", env=env, expect=2)
    assert {request.headers["Authorization"] for request in hub.requests} == {None}


def test_a_rate_limit_is_waited_out_with_no_request_in_between(hub: MockHub, files: Files) -> None:
    times = []

    def limited(request: Request, *answer: object) -> tuple[object, ...]:
        times.append(time.monotonic())
        return (429, {"RateLimit": '"resolvers";r=0;t=1'}, b"") if len(times) == 1 else answer

    hub.tamper = limited
    fetch()
    assert cached(hub) == files and times[1] - times[0] >= 1


def test_a_rate_limit_that_lasts_suggests_a_token(hub: MockHub) -> None:
    hub.tamper = lambda *answer: (429, {}, b"")
    message = fetch(expect=1)
    assert "too many requests" in message and "set HF_TOKEN" in message


# ---- Hashes and sizes ----


def tag_weights(hub: MockHub, etag: str, body: bytes) -> None:
    """Makes the hub a mirror that serves `body` itself as the weights, with this ETag."""
    hub.tamper = lambda request, *answer: (
        (200, {"ETag": f'"{etag}"'}, body) if request.path.endswith(WEIGHTS) else answer
    )


@pytest.mark.sanitize
@pytest.mark.parametrize("algorithm", ["md5", "sha1"])
def test_a_mirrors_own_hash_is_checked(hub: MockHub, files: Files, algorithm: str) -> None:
    etag = hashlib.new(algorithm, files[WEIGHTS]).hexdigest()
    tag_weights(hub, etag, files[WEIGHTS][:-1] + b"?")
    assert "wrong checksum" in fetch(expect=1)
    tag_weights(hub, etag, files[WEIGHTS])
    fetch()
    assert cached(hub) == files


def test_a_file_with_no_hash_is_refused_and_the_remedy_works(hub: MockHub, files: Files) -> None:
    from huggingface_hub import hf_hub_download

    tag_weights(hub, "0" * 32 + "-7", files[WEIGHTS])  # As S3 tags an upload in parts.
    message = fetch(expect=1)
    assert f"{WEIGHTS} cannot be verified" in message and f"hf download {NAME}" in message
    assert not [r for r in hub.requests if r.method == "GET" and r.path.endswith(WEIGHTS)]

    mirror = hub.tamper

    def with_commit(request: Request, *answer: object) -> tuple[object, ...]:
        code, headers, body = mirror(request, *answer)
        return code, {**headers, "X-Repo-Commit": hub.main}, body

    hub.tamper = with_commit
    hf_hub_download(NAME, WEIGHTS, cache_dir=hub.cache.parent, endpoint=hub.url)
    fetch()


@pytest.mark.parametrize("with_size", [True, False])
def test_a_redirect_within_the_endpoint_keeps_the_hubs_hash_and_a_size(
    hub: MockHub, files: Files, with_size: bool
) -> None:
    def own_store(
        request: Request, code: int, headers: dict[str, object], body: bytes
    ) -> tuple[object, ...]:
        if request.path == "/store":
            stored = hub.answer(request._replace(server="store", path=path))
            return stored[0], {"ETag": '"' + "f" * 64 + '"'}, stored[2]
        if code == 302:
            headers["Location"] = "/store"
            if not with_size:
                del headers["X-Linked-Size"]
        return code, headers, body

    path = f"/{NAME}/resolve/main/{WEIGHTS}"
    leave_partial(hub, files, files[WEIGHTS][:1000])  # It is resumed only if the size is known.
    hub.tamper = own_store
    fetch()
    assert cached(hub) == files
    gets = [r for r in hub.requests if (r.method, r.path) == ("GET", "/store")]
    assert [request.headers["Range"] for request in gets] == ["bytes=1000-"]


def test_a_huge_file_is_asked_for_in_bounded_ranges(hub: MockHub) -> None:
    def huge(
        request: Request, code: int, headers: dict[str, object], body: bytes
    ) -> tuple[object, ...]:
        if request.server == "store":  # It cuts ranges short, and gives up after seven.
            return (206, {}, bytes(1000)) if len(downloads(hub)) <= 7 else (410, {}, b"")
        return code, {**headers, "X-Linked-Size": 60 * 10**9} if code == 302 else headers, body

    hub.tamper = huge
    assert "HTTP 410" in fetch(expect=1)
    assert [request.headers["Range"] for request in downloads(hub)] == [
        f"bytes={first}-{first + 2**30 - 1}" for first in range(0, 8000, 1000)
    ]


# ---- Names and paths ----


@pytest.mark.parametrize("others", [[], ["tokenizer_config.json"], ["config.json"]])
def test_an_adapters_name_is_called_an_adapters(
    hub: MockHub, files: Files, others: list[str]
) -> None:
    hub.publish({"adapter_config.json": b"{}", **{name: files[name] for name in others}})
    assert f"PEFT adapter, which is read only from a folder.\nRun `hf download {NAME} " in fetch(
        expect=2
    )


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("variable", "value"),
    [("HF_HOME", "$SCRATCH/a b/${WHO}x/$NOT_SET/${WHO/$"), ("HF_HUB_CACHE", "~/$WHO.*")],
)
def test_paths_are_expanded_as_huggingface_hub_does(
    hub: MockHub, tmp_path: Path, variable: str, value: str
) -> None:
    env = {variable: value, "SCRATCH": str(tmp_path), "HOME": str(tmp_path), "WHO": "me"}
    script = "from huggingface_hub import constants; print(constants.HF_HUB_CACHE, end='')"
    expected = subprocess.check_output([sys.executable, "-c", script], env=environment(env))
    fetch(env=env)
    assert (Path(expected.decode()) / hub.cache.name / "refs" / "main").exists()


# ---- Stops ----

PATIENT = {"HF_HUB_ETAG_TIMEOUT": "3600", "HF_HUB_DOWNLOAD_TIMEOUT": "3600"}


def training(folder: Path) -> list[str]:
    (folder / "rows.csv").write_text("source_text,target_text\na,b\n")
    (folder / "input.toml").write_text(f'model.from = "{NAME}"\ndata.train = "rows.csv"\n')
    return ["input.toml", "train.steps=0"]


def stop_when(folder: Path, is_waiting: Callable[[str], object]) -> None:
    """Sends SIGTERM to a training job once `is_waiting(log)`, and requires status 75."""
    log = folder / "log"
    with log.open("w") as stderr, start(*training(folder), env=PATIENT, stderr=stderr) as job:
        try:
            deadline = time.monotonic() + 60
            while not is_waiting(log.read_text()):
                assert job.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            job.send_signal(signal.SIGTERM)
            assert job.wait(30) == 75, log.read_text()
        finally:
            job.kill()


def stall_weights(hub: MockHub) -> None:
    hub.stalls = lambda request: request.server == "store"
    hub.tamper = lambda request, code, headers, body: (
        (code, {"Content-Length": len(body)}, body[:1000])
        if request.server == "store"
        else (code, headers, body)
    )


@pytest.mark.sanitize
def test_a_stop_ends_a_stalled_download_and_the_next_attempt_resumes_it(
    hub: MockHub, files: Files, tmp_path: Path
) -> None:
    honest = hub.tamper, hub.stalls
    stall_weights(hub)
    partial = hub.cache / "blobs" / f"{etag_of(WEIGHTS, files[WEIGHTS])}.incomplete"
    stop_when(tmp_path, lambda log: partial.exists() and partial.stat().st_size == 1000)
    hub.tamper, hub.stalls = honest
    t5mpi(*training(tmp_path))
    assert [request.headers["Range"] for request in downloads(hub)] == [None, "bytes=1000-"]
    assert cached(hub) == files


def test_the_time_limit_ends_a_download_on_every_rank(hub: MockHub, tmp_path: Path) -> None:
    stall_weights(hub)
    t5mpi(*training(tmp_path), "run.time_limit=3s", ranks=2, env=PATIENT, expect=75, timeout=60)


def test_a_stop_ends_the_wait_for_an_answer(hub: MockHub, tmp_path: Path) -> None:
    hub.tamper = lambda request, *answer: hub.stopping.wait() and answer
    stop_when(tmp_path, lambda log: hub.requests)
    assert len(hub.requests) == 1


def test_a_stop_ends_the_wait_for_a_rate_limit(hub: MockHub, tmp_path: Path) -> None:
    hub.tamper = lambda *answer: (429, {"RateLimit": '"resolvers";r=0;t=280'}, b"")
    stop_when(tmp_path, lambda log: "Waiting 4m41s" in log)
    assert len(hub.requests) == 1


def test_a_stop_ends_the_wait_for_another_jobs_download(
    hub: MockHub, files: Files, tmp_path: Path
) -> None:
    locks = hub.cache.parent / ".locks" / hub.cache.name
    locks.mkdir(parents=True)
    with (locks / f"{etag_of(WEIGHTS, files[WEIGHTS])}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stop_when(tmp_path, lambda log: "Waiting for another process" in log)
    assert downloads(hub) == []


def test_a_stop_ends_the_hashing_of_a_large_file_and_keeps_it(
    hub: MockHub, files: Files, tmp_path: Path
) -> None:
    size = 2**40  # Sparse.
    leave_partial(hub, files, b"")
    (partial,) = (hub.cache / "blobs").iterdir()
    os.truncate(partial, size)
    hub.tamper = lambda request, code, headers, body: (
        (code, {**headers, "X-Linked-Size": size} if code == 302 else headers, body)
    )
    stop_when(tmp_path, lambda log: f"Downloading {WEIGHTS}" in log)
    assert partial.stat().st_size == size
    partial.unlink()


def test_an_embedders_modules_are_fetched_by_their_list(hub: MockHub, tmp_path: Path) -> None:
    folder = save_embedder(tmp_path / "embedder", modules="tanh normalize", max_seq_length=9)
    dense = tensors_of(folder / "2_Dense")
    (folder / "2_Dense" / WEIGHTS).unlink()
    save_bin(folder / "2_Dense", dense)
    paths = [path for path in folder.rglob("*") if path.is_file()]
    hub.publish({str(path.relative_to(folder)): path.read_bytes() for path in paths})
    fetch()
    assert_same_tensors(tensors_of(tmp_path / "out" / "2_Dense"), dense)
    assert '"max_seq_length": 9' in (tmp_path / "out" / "sentence_bert_config.json").read_text()
    hub.requests.clear()
    fetch()
    assert not hub.requests
