"""scripts/gpu-report.sh: from a pack on the emulator, and among stand-ins that fail or hang."""

import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import launch
import pytest
from launch import ROOT, executable

SCRIPT = ROOT / "scripts" / "gpu-report.sh"
IS_WHOLE = bool(os.environ.get("T5MPI_WHOLE_REHEARSAL"))
SHELL_TOOLS = """awk bash cat cmp date dirname grep head mktemp paste realpath rm sed setsid sleep
    stat tail timeout tr wc""".split()
SMALL = ["--small", "--seconds", "6000"]


def results(report: Path) -> dict[str, str]:
    """Each finished step's result, by its title."""
    sections = report.read_text().split("\n## ")[1:]
    found = [(text.split("\n")[0], re.search(r"^Result: (.*)", text, re.M)) for text in sections]
    return {title: match[1] for title, match in found if match}


def processes_marked(mark: Path) -> list[int]:
    """Those that have inherited OUT=mark."""
    found = []
    for environ in Path("/proc").glob("[0-9]*/environ"):
        try:
            if f"OUT={mark}".encode() in environ.read_bytes().split(b"\0"):
                found.append(int(environ.parent.name))
        except OSError:
            pass
    return found


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start(script: Path, out: Path, *words: str, **variables: object) -> subprocess.Popen[str]:
    env = {"PATH": os.environ["PATH"], "OUT": out, "TMPDIR": out, **variables}
    return subprocess.Popen(
        [script, *words],
        env={name: str(value) for name, value in env.items()},
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(job: subprocess.Popen[str], expect: int) -> str:
    messages = job.communicate(timeout=600)[1]
    assert job.returncode == expect, messages
    return messages


# ---- The pack, on the emulator ----


@pytest.fixture(scope="module")
def bare_root(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Holds the unpacked archive, and besides only the shell's tools and their libraries."""
    if "(Open MPI) 4" not in launch.mpirun_version():
        pytest.skip("needs Open MPI 4: no other MPI can be packed")
    root = tmp_path_factory.mktemp("bare")
    archive = root / "pack.tar.gz"
    subprocess.run([ROOT / "scripts" / "pack.sh", archive, launch.EMULATED], check=True)
    assert archive.stat().st_size < 64 << 20
    subprocess.run(["tar", "-C", root, "-xf", archive], check=True)
    for folder in ["bin", "dev", "proc", "sys", "out", "tmp"]:
        (root / folder).mkdir()
    tools = [shutil.copy(str(shutil.which(name)), root / "bin") for name in SHELL_TOOLS]
    listing = subprocess.check_output(["ldd", *tools], text=True)
    for library in set(re.findall(r"(/\S+) \(0x", listing)):
        (root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, root / library[1:])
    return root


@pytest.fixture(scope="module")
def packed_script(bare_root: Path) -> Path:
    return bare_root / "t5mpi-pack" / "scripts" / "gpu-report.sh"


def run_on_bare_host(root: Path, *words: str) -> None:
    loopback_up = (
        "import fcntl, socket, struct; SIOCSIFFLAGS = 0x8914; "
        "fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack('16sH22x', b'lo', 1))"
    )
    enter = """set -e; "$1" -c "$2"
        for folder in /proc /sys /dev; do mount --rbind $folder "$3$folder"; done
        exec env -i PATH=/bin OUT=/out CUDA_VISIBLE_DEVICES=0 "$(command -v chroot)" "${@:3}" """
    script = "/t5mpi-pack/scripts/gpu-report.sh"
    inside = ["bash", "-c", enter, "-", sys.executable, loopback_up, root, script, *words]
    job = subprocess.run(["unshare", "--net", "--mount", *inside], timeout=900)
    assert job.returncode == 0, (root / "out" / "gpu-report.md").read_text()


def test_the_rehearsal_passes_with_no_network_and_nothing_installed(bare_root: Path) -> None:
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("only root can hide the network and the system's libraries")
    only = [] if IS_WHOLE else ["--only", "bf16|base|Fine-tune"]
    run_on_bare_host(bare_root, *SMALL, *only)
    run_on_bare_host(bare_root, *SMALL, "--second")
    found = results(bare_root / "out" / "gpu-report.md")
    runs = ["stopped by SIGTERM", "unbroken", "resumed", "on a 2x2 grid"]
    selftests = ["in bf16", *(["in fp32", "in fp16", "in tf32", "in fp8"] * IS_WHOLE)]
    selftests += ["on a 2x2 grid"] * IS_WHOLE
    for title in [*map("Fine-tune: {}".format, runs), *map("Self-test {}".format, selftests)]:
        assert found[title].startswith("passed"), title
    assert "rows_per_s: " in found["Speed of t5-v1_1-base, batch 64"]
    assert found["compute-sanitizer memcheck"].startswith("skipped: compute-sanitizer is not")
    assert found["PyTorch"].startswith("skipped")


@pytest.mark.parametrize("seed", range(20 if IS_WHOLE else 3))
def test_a_kill_leaves_every_result_so_far_and_no_process(
    packed_script: Path, tmp_path: Path, seed: int
) -> None:
    report = tmp_path / "gpu-report.md"
    job = start(packed_script, tmp_path, *SMALL, CUDA_VISIBLE_DEVICES=0)
    wait_until(lambda: report.exists() and "\n## " in report.read_text())
    time.sleep(random.Random(seed).uniform(0, 18 if IS_WHOLE else 2))
    job.kill()
    told = job.communicate()[1].splitlines()
    wait_until(lambda: not processes_marked(tmp_path))
    recorded = [f"{title}: {result}" for title, result in results(report).items()]
    assert told == recorded[: len(told)]
    assert len(re.findall("^## ", report.read_text(), re.M)) - len(recorded) in (0, 1)
    assert "FAILED" not in report.read_text()


def test_a_precision_that_the_card_lacks_is_skipped(packed_script: Path, tmp_path: Path) -> None:
    only = ["--only", "bf16|tf32|fp8"]
    finish(start(packed_script, tmp_path, *SMALL, *only, EMULATED_CARD="T4"), 0)
    found = results(tmp_path / "gpu-report.md")
    for precision in ["bf16", "tf32", "fp8"]:
        assert re.match(f"skipped: .*T4.* has no {precision}", found[f"Self-test in {precision}"])


def test_a_host_without_a_gpu_is_refused_with_the_cause(
    packed_script: Path, tmp_path: Path
) -> None:
    messages = finish(start(packed_script, tmp_path, EMULATED_DRIVER=0), 2)
    assert "no NVIDIA driver is loaded" in messages.splitlines()[-1]
    assert list(results(tmp_path / "gpu-report.md"))[-1] == "Self-test in bf16"


def test_the_packs_settings_do_not_reach_pytorch(packed_script: Path, tmp_path: Path) -> None:
    python = executable(tmp_path / "python", 'env; echo "{\\"rows_per_s\\": 7}" bf16')
    finish(start(packed_script, tmp_path, "--second", "--only", "PyTorch", PYTHON=python), 0)
    report = tmp_path / "gpu-report.md"
    assert results(report)["PyTorch, torch.compile"] == "rows_per_s: 7"
    assert "\nPATH=" in report.read_text()
    assert not re.search(
        r"^(LD_LIBRARY_PATH=|\w+=.*t5mpi-pack/(lib|bin))", report.read_text(), re.M
    )


def test_a_missing_library_is_named_or_found_among_pythons_wheels(tmp_path: Path) -> None:
    name, wheel = "libcublas.so.99", tmp_path / "site" / "nvidia" / "cu99" / "lib"
    for folder in [wheel, tmp_path / "bin", tmp_path / "libexec"]:
        folder.mkdir(parents=True)
    for source, options in [
        ("int answer(void) { return 42; }", ["-shared", f"-Wl,-soname,{name}", "-o", wheel / name]),
        ("int answer(void); int main() { return answer(); }", [wheel / name, "-olibexec/t5mpi"]),
    ]:
        words = ["cc", "-fPIC", "-xc", "-", "-xnone", *options]
        subprocess.run(words, input=source, text=True, cwd=tmp_path, check=True)
    launcher = Path(
        shutil.copy(ROOT / "packaging" / "pack-launcher.sh", tmp_path / "bin" / "t5mpi")
    )
    message = finish(start(launcher, tmp_path, PYTHON="absent"), 2)
    assert f"needs {name}" in message and "--with-cuda" in message
    finish(start(launcher, tmp_path, PYTHON=sys.executable, PYTHONPATH=tmp_path / "site"), 42)


# ---- Stand-ins for a host that fails ----

# Trains as t5mpi would. A test replaces one of the functions.
STAND_IN = r"""
selftest() { :; }
bench() { echo '{"rows_per_s": 12.5, "gemm_tflops": 9, "peak_gib": 3}'; }
check() { :; }
tune() { echo '{"tried": 3, "improved": 1}'; }
loss() { echo $((1000 / $1)); }
weights() { echo same; }
train() {
    mkdir -p "$output/model"
    ((steps < 1000000)) || { trap 'exit 75' TERM; steps=2; waits=1; }
    for ((step = 1; step <= steps; step++)); do
        printf '{"event": "train", "step": %d, "loss": ' $step; loss $step
    done >"$output/steps"
    mv "$output/steps" "$output/metrics.jsonl"
    while ((waits)); do sleep 0.05; done
    weights >"$output/model/model.safetensors"
}
for word; do
    case $word in run.output=*) output=${word#*=} ;; train.steps=*) steps=${word#*=} ;; esac
done
"""
DISPATCH = 'case $1 in --version) ;; *.toml) train ;; *) "$1" ;; esac'
# Like a rank under a stuck mpirun: in a process group of its own, and deaf to SIGTERM.
HANG = "trap '' TERM; set -m; sleep 1000 & echo 'so far'; wait"


def start_among_stand_ins(
    folder: Path, *words: str, change: str = "", gpus: int = 1, sanitizer: str = ""
) -> subprocess.Popen[str]:
    programs = {
        "t5mpi": f"{STAND_IN}\n{change}\n{DISPATCH}",
        "nvidia-smi": f"[[ $1 != -L ]] || seq -f 'GPU %g: stand-in' {gpus}",
        "mpirun": 'shift 2; exec "$@"',
        "compute-sanitizer": sanitizer,
    }
    for name, script in programs.items():
        executable(folder / "bin" / name, script)
    path = f"{folder / 'bin'}:{os.environ['PATH']}"
    return start(SCRIPT, folder, *words, PATH=path, T5MPI_BUILD=folder / "bin", PYTHON="false")


@pytest.mark.parametrize("gpus", [1, 4])
def test_the_grid_shares_a_card_only_if_it_must(tmp_path: Path, gpus: int) -> None:
    report = tmp_path / "named.md"
    finish(start_among_stand_ins(tmp_path, str(report), gpus=gpus), 0)
    assert ("run.share_devices=true" in report.read_text()) == (gpus == 1)
    assert ("Fine-tune: on all GPUs" in results(report)) == (gpus == 4)
    assert "offline.toml" not in report.read_text()
    summary = report.read_text().split("## Summary")[1]
    assert "| Speed of t5-v1_1-xl, batch 16 | rows_per_s: 12.5, peak_gib: 3 |" in summary
    assert "| Tuning | tried: 3, improved: 1 |\n| Speed after tuning | rows_per_s" in summary


def test_without_t5_small_a_preset_with_fused_attention_is_tuned(tmp_path: Path) -> None:
    finish(start_among_stand_ins(tmp_path, "--only", "Fine-tune", change="check() { exit 2; }"), 0)
    assert "offline.toml model.d_kv=64" in (tmp_path / "gpu-report.md").read_text()


@pytest.mark.parametrize(
    ("change", "title"),
    [
        ("loss() { echo 5; }", "Fine-tune: unbroken"),
        ("loss() { (($1 == 70)) && echo null || echo $((1000 / $1)); }", "Fine-tune: unbroken"),
        ('weights() { echo "$output"; }', "Fine-tune: resumed"),
        ("[[ $output != */grid ]] || loss() { echo $((1100 / $1)); }", "Fine-tune: on a 2x2 grid"),
        ("((steps < 1000000)) || exit 0", "Fine-tune: stopped by SIGTERM"),
    ],
)
def test_a_wrong_fine_tune_fails_at_its_step(tmp_path: Path, change: str, title: str) -> None:
    finish(start_among_stand_ins(tmp_path, "--only", "Fine-tune", change=change), 1)
    found = results(tmp_path / "gpu-report.md")
    assert [name for name in found if found[name].startswith("FAILED")] == [title]


def test_a_hung_step_is_ended_with_all_its_processes_and_the_rest_go_on(tmp_path: Path) -> None:
    change = f"selftest() {{ {HANG}; }}"
    job = start_among_stand_ins(tmp_path, "--seconds", "60", "--only", "bf16|base", change=change)
    finish(job, 1)
    wait_until(lambda: not processes_marked(tmp_path))
    found = results(tmp_path / "gpu-report.md")
    assert found["Self-test in bf16"] == "FAILED: not finished in 7 s"
    assert found["Speed of t5-v1_1-base, batch 64"].startswith("rows_per_s")


def test_no_step_starts_that_could_outlast_the_budget(tmp_path: Path) -> None:
    change = f"[[ $1 == --version ]] || {{ {HANG}; }}"
    finish(start_among_stand_ins(tmp_path, "--seconds", "21", change=change), 1)
    report = tmp_path / "gpu-report.md"
    started = re.findall(r"Started at (\d+) s, and allowed (\d+) s", report.read_text())
    assert max(int(at) + int(allowed) for at, allowed in started) <= 21
    assert "not started" in results(report)["Speed of t5-v1_1-xl, batch 16"]


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_the_second_call_adds_to_a_first_that_was_cut_off(tmp_path: Path, how: str) -> None:
    report = tmp_path / "gpu-report.md"
    job = start_among_stand_ins(tmp_path, change=f"bench() {{ {HANG}; }}")
    wait_until(lambda: report.exists() and "so far" in report.read_text())
    assert re.findall("^## (.*)", report.read_text(), re.M)[-1].startswith("Speed of t5-v1_1-base")
    getattr(job, how)()
    job.communicate()
    wait_until(lambda: not processes_marked(tmp_path))
    first = report.read_text()

    sanitizer = "[[ $* != *racecheck*kns=_GLOBAL__N_* ]] || { echo 'a race'; exit 1; }"
    finish(start_among_stand_ins(tmp_path, "--second", sanitizer=sanitizer), 1)
    assert report.read_text().startswith(first) and "\na race\n" in report.read_text()
    assert report.read_text().count("\n~~~") % 2 == 0
    found = results(report)
    assert found["compute-sanitizer racecheck"].startswith("FAILED")
    assert found["compute-sanitizer synccheck"] == found["Self-test in bf16"] == "passed"


@pytest.mark.parametrize("has_gpu", [True, False])
def test_a_checkout_is_built_first_but_only_on_a_host_with_a_gpu(
    tmp_path: Path, has_gpu: bool
) -> None:
    scripts = shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    built = executable(tmp_path / "built", f"{STAND_IN}\n{DISPATCH}")
    executable(scripts / "setup.sh", f"cp {built} {tmp_path / 't5mpi'}")
    executable(tmp_path / "bin" / "nvidia-smi", "true" if has_gpu else "exit 9")
    path = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    job = start(scripts / SCRIPT.name, tmp_path, "--only", "bf16", PATH=path)
    messages = finish(job, 0 if has_gpu else 2)
    assert ("Self-test in bf16: passed" if has_gpu else "No GPU is visible") in messages
    assert (tmp_path / "t5mpi").exists() == has_gpu


def test_the_sanitizers_filter_matches_every_kernel() -> None:
    reports = list(launch.BUILD.glob("CMakeFiles/t5mpi_gpu.dir/src/backend/cuda/*.ptxas"))
    if not reports:
        pytest.skip("this build has no cuda back end: nvcc was not found or not wanted")
    (wanted,) = re.findall(r"--kernel-name kns=(\S+)", SCRIPT.read_text())
    kernels = re.findall(r"entry function '(\S+)'", "".join(map(Path.read_text, reports)))
    assert kernels and [kernel for kernel in kernels if wanted not in kernel] == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fast"], "usage:"),
        (["--seconds", "soon"], "whole number"),
        (["--only", "("], "regular expression"),
        (["--only", "nothing"], "No step's title matches"),
        (["/absent/report.md"], "cannot be written"),
    ],
)
def test_bad_arguments_are_refused(tmp_path: Path, words: list[str], message: str) -> None:
    assert message in finish(start_among_stand_ins(tmp_path, *words), 2)
