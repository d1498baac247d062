# shellcheck shell=bash disable=SC2154 # record.sh sets status and output, and gpu-report.sh work.
# Each of these prints the result of the step that has just ended.

# The last message of t5mpi's, without its remedy.
reason() { grep -a 't5mpi: ' <<<"$output" | tail -1 | sed 's/.*t5mpi: \(error: \)\?//' | tr '|' /; }

by_status() {
    local cause
    ((status != 0)) || { echo passed && return; }
    cause=$(reason)
    echo "FAILED: exit status $status${cause:+: $cause}"
}

for_information() { if ((status == 0)); then echo listed; else echo "skipped: it did not run"; fi; }

lacks_precision() { ((status != 0)) && grep -aEq 'which needs sm_8|has no fp8 kernels' <<<"$output"; }

by_selftest() {
    if lacks_precision; then
        echo "skipped: $(reason)"
    else
        by_status
    fi
}

by_sanitizer() {
    if [[ $output == *"Device not supported"* ]]; then
        echo "skipped: compute-sanitizer does not support this device or sandbox"
    else
        by_status
    fi
}

by_speed() {
    local figures
    figures=$(grep -aEo '"(step_s|rows_per_s|tflops|peak_gib)": [0-9.e+-]+' <<<"$output" | tr -d '"')
    if ((status == 0)); then
        figures=${figures//$'\n'/, }
        echo "${figures:-FAILED: it printed no speed}"
    elif grep -aEq 'this does not fit|CUDA out of memory' <<<"$output"; then
        echo "skipped: it does not fit this card"
    elif lacks_precision; then
        echo "skipped: $(reason)"
    else
        by_status
    fi
}

by_tuning() {
    local figures
    ((status == 0)) || { by_speed && return; }
    figures=$(grep -aEo '"(tried|improved|rejected|default_s|tuned_s)": [0-9.e+-]+' <<<"$output" | tr -d '"')
    figures=${figures//$'\n'/, }
    echo "${figures:-FAILED: it printed no result}"
}

by_torch() {
    ((status == 0)) && echo passed && return
    echo "skipped: this Python lacks transformers, or PyTorch for CUDA"
}

by_model() {
    if ((status == 0)); then echo "at hand"; else echo "skipped: a preset takes its place"; fi
}

# losses RUN: one for each step.
losses() { sed -n '/"train"/s/.*"loss": *\([^,}]*\).*/\1/p' "$work/$1/metrics.jsonl" 2>/dev/null; }

by_stop() {
    ((status == 75)) && echo "passed: saved at step $(losses resumed | wc -l)" && return
    if ((status == 0)); then echo "FAILED: it did not stop"; else by_status; fi
}

# Compares the first and the last quarter of the steps, since single batches are noisy.
by_falling_loss() {
    ((status == 0)) || { by_status && return; }
    losses "$1" | awk '
        { loss[NR] = $1; if ($1 !~ /^[0-9]/) broken = 1 }
        END {
            n = int((NR + 3) / 4)
            for (i = 1; i <= n; i++) { first += loss[i] / n; last += loss[NR + 1 - i] / n }
            printf "%s: the loss went from %.3f to %.3f in %d steps\n",
                !broken && last < 0.9 * first ? "passed" : "FAILED", first, last, NR
        }'
}
by_unbroken_loss() { by_falling_loss unbroken; }
by_all_gpus_loss() { by_falling_loss all; }

by_same_weights() {
    local weights=model/model.safetensors
    ((status == 0)) || { by_status && return; }
    if cmp -s "$work/resumed/$weights" "$work/unbroken/$weights"; then
        echo "passed: every bit is as in the unbroken run"
    else
        echo "FAILED: its weights are not those of the unbroken run"
    fi
}

# A grid rounds its bf16 sums in another order, which only later steps amplify.
by_same_losses() {
    ((status == 0)) || { by_status && return; }
    paste <(losses grid | head -3) <(losses unbroken | head -3) | awk '
        NF == 2 && $1 ~ /^[0-9]/ && $1 > 0.95 * $2 && $1 < 1.05 * $2 { alike++ }
        END {
            print alike == 3 ? "passed: its first losses are within 5% of those on one GPU" \
                             : "FAILED: its first losses are not those on one GPU"
        }'
}
