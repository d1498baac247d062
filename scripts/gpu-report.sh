#!/bin/bash
# Runs what a host with GPUs can show in 10 minutes, and appends it to a report in Markdown.
#   scripts/gpu-report.sh [OPTION ...] [REPORT]   by default ${OUT:-.}/gpu-report.md
#     --second        compute-sanitizer and PyTorch, in place of the first call's steps
#     --only PATTERN  only the steps whose titles match this regular expression
#     --seconds N     in place of 570 s; the limit of each step scales with it
#     --small         tiny models and few steps, for the emulator
# T5MPI_BUILD names a finished build to use instead of making one. PYTHON names an interpreter that
# has PyTorch for CUDA and transformers; by default python3. See docs/guide/gpu-report.md.
# shellcheck source-path=SCRIPTDIR
set -uo pipefail
root=$(realpath "$(dirname "$0")/..")
source "$root/scripts/gpu-report/record.sh"
source "$root/scripts/gpu-report/judges.sh"

refuse() {
    echo "$1" >&2
    exit 2
}

call=first small=false budget=$USUAL_BUDGET
while (($#)); do
    case $1 in
    --second) call=second ;;
    --small) small=true ;;
    --only)
        [[ '' =~ ${2-(} ]] 2>/dev/null
        (($? < 2)) || refuse "--only needs a regular expression, such as 'Self-test|Speed'."
        only=$2 && shift
        ;;
    --seconds)
        [[ ${2-} =~ ^[1-9][0-9]{0,5}$ ]] || refuse "--seconds needs a whole number, such as 1800."
        budget=$2 && shift
        ;;
    *)
        [[ $1 != -* && ! $report ]] || refuse "$(sed -n '3,7s/^#  //p' "$0" | sed '1s/^/usage:/')"
        report=$1
        ;;
    esac
    shift
done
report=$(realpath -m -- "${report:-${OUT:-.}/gpu-report.md}")
[[ -f $report && -w $report || ! -e $report && -w $(dirname "$report") ]] ||
    refuse "$report cannot be written. Name a file in a folder of yours, or set OUT to one."

python=${PYTHON:-python3} mpirun=mpirun must_build=false
if [[ ${T5MPI_BUILD:-} ]]; then
    t5mpi=$(realpath -m "$T5MPI_BUILD")/t5mpi
elif [[ -d $root/libexec ]]; then # This is a pack.
    t5mpi=$root/bin/t5mpi mpirun=$root/bin/mpirun
else
    t5mpi=$root/t5mpi must_build=true
fi
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 NCCL_DEBUG=${NCCL_DEBUG:-WARN}
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none

# A stalled collective gets t5mpi's own message before its step is cut off.
cuda=(run.device=cuda "run.stall_timeout=$(scaled 40)s")
bench_sizes=(model.dropout=0.1 data.max_source_tokens=512 data.max_target_tokens=114 train.steps=20)
tune_sizes=() steps=150 grid_steps=10
if $small; then
    tiny=(model.d_model=32 model.d_ff=64 model.heads=2 model.encoder_layers=1 model.decoder_layers=1)
    bench_sizes=("${tiny[@]}" model.vocab_size=384 data.max_source_tokens=32
        data.max_target_tokens=8 train.batch_size=2 train.steps=2)
    tune_sizes=("${tiny[@]}" train.batch_size=2 data.max_source_tokens=16 data.max_target_tokens=16
        optimizer.learning_rate=2e-2 optimizer.warmup_steps=0 eval.max_rows=2 decode.max_tokens=2)
    steps=10 grid_steps=3
fi

give_up() {
    end_report
    refuse "$1"
}

# The build is not counted in the budget.
build() {
    timeout -k 1 30 nvidia-smi -L &>/dev/null ||
        give_up "No GPU is visible here. Run this on a GPU node, inside an allocation."
    only='' announce "Building"
    echo "Building with scripts/setup.sh" >&2
    if "$root/scripts/setup.sh"; then result passed; else result FAILED && end_report && exit 1; fi
    SECONDS=0
}

# Whatever --only says, since nothing else can run without a program and a GPU.
describe_host() {
    local only='' visible
    step "The program" 30 by_status "$t5mpi" --version ||
        give_up "${output:-$t5mpi does not start.}"
    step "The GPUs" 15 for_information bash -c 'nvidia-smi -L && { nvidia-smi; nvidia-smi topo -m; :; }'
    gpus=$(grep -ac '^GPU [0-9]*:' <<<"$output")
    if [[ -v CUDA_VISIBLE_DEVICES ]]; then
        IFS=, read -ra visible <<<"$CUDA_VISIBLE_DEVICES"
        gpus=${#visible[@]}
    fi
}

# selftest TITLE RANKS [key=value ...]
selftest() {
    local launcher=()
    (($2 == 1)) || launcher=("$mpirun" -np "$2")
    step "$1" $(($2 == 1 ? 60 : 90)) by_selftest "${launcher[@]}" "$t5mpi" selftest "${cuda[@]}" "${@:3}"
    require_gpu
}

require_gpu() {
    [[ $output != *"has no GPU: "* ]] ||
        give_up "$(reason) Run this on a GPU node, inside an allocation."
}

# bench MODEL BATCH
bench() {
    step "Speed of $1, batch $2" 45 by_speed "$t5mpi" bench "${cuda[@]}" "model.preset=$1" \
        "train.batch_size=$2" "${bench_sizes[@]}"
    require_gpu
}

# What may beat the first speed: each is the same job as that, or an eighth of it for a T4.
faster_ways() {
    local base=("${cuda[@]}" model.preset=t5-v1_1-base train.batch_size=64 "${bench_sizes[@]}")
    step "Speed in fp8" 45 by_speed "$t5mpi" bench "${base[@]}" run.precision=fp8
    step "Speed in fp16, batch 8" 45 by_speed "$t5mpi" bench "${base[@]}" run.precision=fp16 \
        train.batch_size=8
    base+=("run.output=$work/tuned")
    step "Tuning" 45 by_tuning "$t5mpi" tune "${base[@]}" \
        "run.time_limit=$(scaled 15)s" &&
        step "Speed after tuning" 45 by_speed "$t5mpi" bench "${base[@]}"
}

# Sets `job`. offline.toml's own heads are too small for the fused attention kernels.
choose_job() {
    job=("$root/inputs/offline.toml" model.d_kv=64 model.dropout=0.1)
    if $small; then
        skip "Fine-tune: t5-small" "--small takes a preset"
    else
        # A slow download is no fault of the card's, so the step ends it before its own limit does.
        step "Fine-tune: t5-small" 50 by_model timeout -s KILL "$(scaled 45)" \
            "$t5mpi" check "$root/input.toml" "run.output=$work/check" && job=("$root/input.toml")
    fi
    # With a constant rate, no step depends on how many there are.
    job+=("${cuda[@]}" optimizer.schedule=constant eval.every=1000000 "${tune_sizes[@]}")
}

# The stopped run comes first, so that the others can end after it wherever the signal lands.
fine_tune() {
    step "Fine-tune: stopped by SIGTERM" 45 by_stop "$BASH" "$helpers/interrupt.sh" \
        "$work/resumed/metrics.jsonl" "$t5mpi" "${job[@]}" "run.output=$work/resumed" \
        train.steps=1000000
    local stopped=$? last=$(($(losses resumed | wc -l) + steps))
    require_gpu
    ((stopped == 0)) || last=$steps
    step "Fine-tune: unbroken" 60 by_unbroken_loss \
        "$t5mpi" "${job[@]}" "run.output=$work/unbroken" "train.steps=$last"
    if ((stopped == 0 && status == 0)); then
        step "Fine-tune: resumed" 60 by_same_weights \
            "$t5mpi" "${job[@]}" "run.output=$work/resumed" "train.steps=$last"
    else
        skip "Fine-tune: resumed" "it needs the stopped and the unbroken run"
    fi
}

first_call() {
    local grid=(grid.model=2)
    ((gpus >= 4)) || grid+=(run.share_devices=true)
    selftest "Self-test in bf16" 1 run.precision=bf16
    bench t5-v1_1-base 64
    selftest "Self-test in fp32" 1 run.precision=fp32
    choose_job
    fine_tune
    selftest "Self-test on a 2x2 grid" 4 "${grid[@]}"
    selftest "Self-test in fp16" 1 run.precision=fp16
    selftest "Self-test in tf32" 1 run.precision=tf32
    selftest "Self-test in fp8" 1 run.precision=fp8
    if [[ -d $work/unbroken/model ]]; then
        step "Fine-tune: on a 2x2 grid" 90 by_same_losses "$mpirun" -np 4 "$t5mpi" "${job[@]}" \
            "${grid[@]}" "run.output=$work/grid" "train.steps=$grid_steps" 'eval.metrics=["loss"]'
    else
        skip "Fine-tune: on a 2x2 grid" "it needs the unbroken run"
    fi
    if ((gpus >= 2)); then
        selftest "Self-test on all GPUs" "$gpus" grid.model=1
        step "Fine-tune: on all GPUs" 60 by_all_gpus_loss "$mpirun" -np "$gpus" "$t5mpi" \
            "${job[@]}" "run.output=$work/all" "train.steps=$steps"
    else
        skip "Self-test on all GPUs" "there is one"
    fi
    bench t5-v1_1-large 32
    bench t5-v1_1-xl 16
    faster_ways
}

# sanitize TOOL SECONDS [PRECISION]. t5mpi's kernels are in anonymous namespaces. cuBLAS's would
# take most of the time, and racecheck and synccheck misjudge some of them.
sanitize() {
    local sanitizer title="compute-sanitizer $1${3:+ in $3}"
    if sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer); then
        step "$title" "$2" by_sanitizer "$sanitizer" --tool "$1" --error-exitcode 1 \
            --kernel-name kns=_GLOBAL__N_ --target-processes all --report-api-errors no \
            "$t5mpi" selftest run.device=cuda "run.precision=${3:-auto}"
        require_gpu
    else
        skip "$title" "compute-sanitizer is not on PATH or in the CUDA toolkit"
    fi
}

# peer TITLE SECONDS COMPILE: the step that `bench t5-v1_1-base 64` takes.
peer() {
    step "$1" "$2" by_speed "$python" "$root/scripts/benchmarks/torch_step.py" --device=cuda \
        --model=t5-v1_1-base --batch=64 --steps=20 "--precision=$peer_precision" "--compile=$3"
}

second_call() {
    local peer_precision=''
    bench t5-v1_1-base 64
    sanitize memcheck 100
    if step "PyTorch" 40 by_torch "$python" -c 'import torch, transformers as t; print(
torch.__version__, t.__version__, "bf16" if torch.cuda.get_device_capability()[0] > 7 else "fp32")'
    then
        peer_precision=$(grep -Eo '(bf16|fp32)$' <<<"$output" | tail -1)
        peer "PyTorch, eager" 60 no
    fi
    sanitize racecheck 120
    sanitize synccheck 60
    [[ ! $peer_precision ]] || peer "PyTorch, torch.compile" 210 whole
    sanitize racecheck 120 fp16
}

work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
trap interrupt_report INT TERM HUP
commit=$(cat "$root/COMMIT" 2>/dev/null || git -C "$root" describe --always --dirty 2>/dev/null)
begin_report "t5mpi on $HOSTNAME, $call call" "$(date -u '+%F %R') UTC, commit ${commit:-unknown}.
A step with no result was running when this call was killed."
! $must_build || build
describe_host
described=${#rows[@]}
if [[ $call == first ]]; then first_call; else second_call; fi
((${#rows[@]} > described)) || give_up "No step's title matches --only '$only'."
end_report
((failures == 0))
