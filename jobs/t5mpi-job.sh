# shellcheck shell=bash
# What the job scripts share: start the ranks, ask them to stop, and decide whether to requeue.
# docs/slurm.md describes the behaviour.

readonly STOPPED=75          # The program's exit status when it stopped with its work saved.
readonly SEGFAULT=139
readonly REQUEUE_SECONDS=15  # Kept back from the time limit, to end the ranks and requeue.
readonly MOST_IDLE_ATTEMPTS=3

job=${SLURM_JOB_ID:?submit this script with sbatch}
# The bare id of one of an array's tasks stands for the whole array.
if [[ -v SLURM_ARRAY_TASK_ID ]]; then job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; fi
restarts=${SLURM_RESTART_COUNT:-0}
notes=$PWD/.t5mpi-job-$job # Lasts from one attempt to the next.
export T5MPI_STATUS_FILE=$notes/status.json T5MPI_STOP_REQUEST=$notes/stop

say() { echo "t5mpi job $job: $*" >&2; }

# finish STATUS MESSAGE: ends the job for good.
finish() {
    say "$2"
    rm -rf "$notes"
    exit "$1"
}

# Takes Slurm's view of this job, for `field`. The controller may be busy for a while.
ask_slurm() {
    for _ in 1 2 3 4 5; do
        facts=$(SLURM_TIME_FORMAT=%s scontrol show job "$job") && return
        sleep 2
    done
}
field() { [[ ${facts#*$'\n'} =~ [[:space:]]$1=([^[:space:]]*) ]] && echo "${BASH_REMATCH[1]}"; }
is_preempted() { [[ $(field PreemptTime) == [0-9]* ]]; }

# reported NAME: a word or number from the program's last status.
reported() { sed -nE "s/.*\"$1\": *\"?([a-z_0-9]+).*/\1/p" "$T5MPI_STATUS_FILE" 2>/dev/null; }

# The last resort is the program that came with this file: beside it, or one folder up.
find_program() {
    local here
    here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
    program=$(PATH=${SLURM_SUBMIT_DIR:-$PWD}:$PATH:$here:$here/.. type -P -- "${T5MPI:-t5mpi}") &&
        [[ -x $program ]] && return
    finish 2 "cannot find ${T5MPI:-t5mpi}. Put the program on PATH, or set T5MPI to it."
}

# Puts the task's number in place of %a, and keeps what it writes apart from its siblings'.
prepare_array_task() {
    local word own_output=
    for word in "${words[@]}"; do
        case $1:$word in
        train:run.output=*%a* | predict:predict.output=*%a*) own_output=yes ;;
        esac
    done
    if [[ ! $own_output && $1 == train ]]; then
        export T5MPI_SUBFOLDER=task-$SLURM_ARRAY_TASK_ID
    elif [[ ! $own_output && $1 == predict ]]; then
        finish 2 "the array's tasks would write one file. Add predict.output=NAME-%a.jsonl."
    fi
    words=("${words[@]//%a/$SLURM_ARRAY_TASK_ID}")
}

# Gives up on a job whose attempts keep ending with nothing new saved.
check_progress() {
    local before=0 idle=0 saved
    if ((restarts == 0)); then rm -rf "$notes"; fi
    if [[ -s $notes/progress ]]; then
        read -r before idle <"$notes/progress"
        saved=$(reported saved_step)
        if [[ $saved == [0-9]* ]] && ((saved != before)); then
            before=$saved idle=0
        elif ((++idle >= MOST_IDLE_ATTEMPTS)); then
            finish 1 "giving up: $idle attempts in a row saved nothing new. Is --time too short?"
        fi
    fi
    rm -f "$T5MPI_STATUS_FILE" "$T5MPI_STOP_REQUEST"
    { mkdir -p "$notes" && echo "$before $idle" >"$notes/progress"; } ||
        finish 1 "cannot write in $PWD. Submit from a folder that every node can write."
}

# Where the job names no number of tasks, each GPU gets a rank.
ranks_per_node() { [[ -v SLURM_NTASKS ]] || echo "${SLURM_GPUS_ON_NODE:-}"; }

use_srun() {
    local count
    count=$(ranks_per_node)
    launcher=(srun --mpi=pmix --export=ALL)
    # Some releases of srun do not inherit this from sbatch.
    if [[ -v SLURM_CPUS_PER_TASK ]]; then launcher+=(--cpus-per-task="$SLURM_CPUS_PER_TASK"); fi
    if [[ $count ]]; then
        launcher+=(--ntasks=$((count * SLURM_JOB_NUM_NODES)) --ntasks-per-node="$count" --overcommit)
    fi
}

use_mpirun() {
    local count name shield=(env --block-signal=TERM)
    count=$(ranks_per_node)
    launcher=(mpirun --bind-to none)
    for name in "${!T5MPI_@}"; do launcher+=(-x "$name"); done
    if [[ $count ]]; then launcher+=(--map-by "ppr:$count:node" --oversubscribe); fi
    # On SIGTERM, mpirun and its daemons would kill the ranks in the middle of their save.
    if "${shield[@]}" true 2>/dev/null; then
        launcher=("${shield[@]}" "${launcher[@]}")
        case $(mpirun --version 2>&1) in
        *") "[1-4].*) launcher+=(--mca orte_launch_agent "${shield[*]} orted") ;;
        *) launcher+=(--prtemca prte_launch_agent "${shield[*]} prted") ;;
        esac
    fi
}

choose_launcher() {
    local usual=mpirun
    if [[ $(srun --mpi=list 2>&1) == *pmix* ]]; then usual=srun; fi
    case ${T5MPI_LAUNCHER:-$usual} in
    srun) use_srun ;;
    mpirun) use_mpirun ;;
    *) finish 2 "T5MPI_LAUNCHER must be srun or mpirun." ;;
    esac
}

# Slurm announces a grace time only to job steps, and mpirun's ranks on this node are in none.
watch_for_preemption() {
    while sleep 10; do
        ask_slurm
        if is_preempted; then touch "$T5MPI_STOP_REQUEST"; fi
    done
}

# Returns the ranks' exit status. They run in the background, since a trap waits for a foreground job.
run_ranks() {
    local ranks watcher='' status
    "${launcher[@]}" "$program" "$@" &
    ranks=$!
    if [[ ${launcher[0]} != srun ]]; then
        watch_for_preemption &
        watcher=$!
    fi
    while kill -0 "$ranks" 2>/dev/null; do wait "$ranks"; done
    wait "$ranks"
    status=$?
    if [[ $watcher ]]; then kill "$watcher" 2>/dev/null; fi
    return "$status"
}

# MPI's own start-up crashes now and then, which is no reason to lose a place in the queue.
launch() {
    local status
    run_ranks "$@"
    status=$?
    if [[ $status != "$SEGFAULT" || -e $T5MPI_STATUS_FILE || -e $T5MPI_STOP_REQUEST ]]; then
        return "$status"
    fi
    say "a rank crashed before the work began. Launching once more."
    run_ranks "$@"
}

# A cancel sends the same signals as a preemption, and `scontrol requeue` would undo it. So only
# Slurm's own account of the job can allow a requeue.
should_requeue() {
    local status=$1
    if [[ $status == 2 || $(reported state) == failed ]]; then return 1; fi
    if [[ $(field Reason) == TimeLimit ]]; then return 0; fi
    [[ $(field JobState) == RUNNING ]] || return 1
    is_preempted || [[ $status == "$STOPPED" && ! $terminated ]]
}

conclude() {
    local status=$1
    if ((status == 0)); then finish 0 "finished."; fi
    if [[ $(reported reason) == stop_file ]]; then
        finish "$status" "stopped by the STOP file. Submit the same command to go on."
    fi
    ask_slurm
    if (($(field Restarts) + 0 > restarts)); then
        say "Slurm has requeued the job."
    elif should_requeue "$status"; then
        say "requeuing."
        scontrol requeue "$job" || finish "$status" "Slurm refused. Submit the job again to go on."
    elif ((status == STOPPED)) || [[ $terminated ]]; then
        finish "$status" "stopped, and not requeued. Submit the same command to go on."
    else
        finish "$status" "failed with exit status $status, and not requeued."
    fi
    exit "$status"
}

# run_job COMMAND [INPUT [key=value ...]]: runs one attempt of the job, and exits.
run_job() {
    local command=$1 words=("${@:2}") terminated='' end
    if [[ $command != selftest && ${2:-=} == @(*=*|-*) ]]; then words=(input.toml "${words[@]}"); fi
    say "attempt $((restarts + 1)) on ${SLURM_JOB_NODELIST:-this node}, $(date '+%F %T')"
    check_progress
    trap 'touch "$T5MPI_STOP_REQUEST"' USR1
    trap 'terminated=yes; touch "$T5MPI_STOP_REQUEST"' TERM INT
    find_program
    if [[ -v SLURM_ARRAY_TASK_ID ]]; then prepare_array_task "$command"; fi
    ask_slurm
    end=$(field EndTime)
    if [[ $end == [0-9]* ]]; then export T5MPI_DEADLINE=$((end - REQUEUE_SECONDS)); fi
    choose_launcher
    launch "$command" "${words[@]}"
    conclude $?
}
