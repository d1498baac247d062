# shellcheck shell=bash
# What the job scripts share: place and start the ranks, ask them to stop, and decide whether to
# requeue. docs/guide/slurm.md describes the behaviour.

readonly STOPPED=75 # The program's exit status when it stopped with its work saved.
readonly SEGFAULT=139
readonly REQUEUE_SECONDS=15 # Kept back from the time limit, to end the ranks and requeue.
readonly LINGER_SECONDS=5   # For the launcher to end by itself, once the ranks have lost a peer.
readonly LEAST_SECONDS=60   # Less time than this is not worth another launch.
readonly MOST_IDLE_ATTEMPTS=3
readonly MOST_TRIES=100 # To reach the controller; with the pauses, about 45 minutes.

job=${SLURM_JOB_ID:?submit this script with sbatch}

say() { echo "t5mpi job $job: $*" >&2; }

# finish STATUS MESSAGE...: ends the job for good.
finish() {
    say "${@:2}"
    rm -rf "$notes"
    exit "$1"
}

# ---- Slurm's record of the job ----
# A job that was submitted inside another inherits that job's variables, so only the record counts.

pause_after_try() { sleep $(($1 < 30 ? $1 : 30)); }

# Reads the record, for `field`. One task of an array has the id of the whole array, and gets all.
read_record() {
    reply=$(SLURM_TIME_FORMAT=%s scontrol --details show job "$SLURM_JOB_ID" 2>&1) || return
    record=$(sed -n "/^JobId=$SLURM_JOB_ID /,/^\$/p" <<<"$reply")
}

# The same, but waits for a controller that is busy or restarting.
ask_slurm() {
    local try
    for ((try = 1; try <= MOST_TRIES; try++)); do
        read_record && return
        [[ $reply != *@(Invalid job id|not found)* ]] || break
        if ((try == 1)); then say "waiting for Slurm's controller: $reply"; fi
        pause_after_try "$try"
    done
    return 1
}

# The first line is left out, since the job's name there can hold anything.
field() { [[ ${record#*$'\n'} =~ [[:space:]]$1=([^[:space:]]*) ]] && echo "${BASH_REMATCH[1]}"; }
number() { if [[ $(field "$1") =~ ^[0-9]+ ]]; then echo "${BASH_REMATCH[0]}"; else echo 0; fi; }
is_running() { [[ $(field JobState) == @(RUNNING|SUSPENDED|SIGNALING) ]]; }
is_preempted() { (($(number PreemptTime))); }
is_requeued() { (($(number Restarts) > restarts)); }

identify_job() {
    ask_slurm || finish 1 "scontrol cannot show this job: $reply"
    if [[ $record =~ ^JobId=[0-9]+\ ArrayJobId=([0-9]+)\ ArrayTaskId=([0-9]+) ]]; then
        job=${BASH_REMATCH[1]}_${BASH_REMATCH[2]}
    else
        unset "${!SLURM_ARRAY_@}"
    fi
    if (($(number Restarts) == 0)); then unset SLURM_RESTART_COUNT; fi
    restarts=${SLURM_RESTART_COUNT:-0}
    notes=$PWD/.t5mpi-job-$job # Lasts from one attempt to the next.
    export T5MPI_STATUS_FILE=$notes/status.json T5MPI_STOP_REQUEST=$notes/stop
}

# ---- The program and its progress ----

# reported NAME: a word or number from the program's last status.
reported() { sed -nE "s/.*[{ ]\"$1\": *\"?([a-z_0-9]+).*/\1/p" "$T5MPI_STATUS_FILE" 2>/dev/null; }
lost_a_peer() { [[ $(reported stalled) == true ]]; }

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
        rank:predict.output=*%a* | embed:predict.output=*%a*) own_output=yes ;;
        esac
    done
    if [[ ! $own_output && $1 == train ]]; then
        export T5MPI_SUBFOLDER=task-$SLURM_ARRAY_TASK_ID
    elif [[ ! $own_output && $1 =~ ^(predict|rank)$ ]]; then
        finish 2 "the array's tasks would write one file. Add predict.output=NAME-%a.jsonl."
    elif [[ ! $own_output && $1 == embed ]]; then
        finish 2 "the array's tasks would write one file. Add predict.output=NAME-%a.h5."
    fi
    # The task takes one run of a sweep, unless the arguments share out the work.
    if [[ ${words[*]} != *%a* ]]; then export T5MPI_SWEEP_TASK=$SLURM_ARRAY_TASK_ID; fi
    words=("${words[@]//%a/$SLURM_ARRAY_TASK_ID}")
}

# Gives up on a job that keeps requeuing itself with nothing new saved. An attempt that Slurm cut
# short says nothing of the job, and `requeue` leaves no advice for it.
check_progress() {
    local before=0 idle=0 saved cell
    if ((restarts == 0)); then rm -rf "$notes"; fi
    if [[ -s $notes/progress ]]; then
        read -r before idle <"$notes/progress"
        saved=$(reported saved_step) cell=$(reported cell)
        if [[ $cell ]]; then saved=$(((cell << 32) + ${saved:-0})); fi # Of a sweep that runs in turn.
        if [[ $saved == [0-9]* ]] && ((saved > before)); then
            before=$saved idle=0
        elif [[ -e $notes/advice ]] && ((++idle >= MOST_IDLE_ATTEMPTS)); then
            finish 1 "giving up: $idle attempts in a row saved nothing new. $(<"$notes/advice")"
        fi
    fi
    rm -f "$T5MPI_STATUS_FILE" "$T5MPI_STOP_REQUEST" "$notes/advice"
    { mkdir -p "$notes" && echo "$before $idle" >"$notes/progress"; } ||
        finish 1 "cannot write in $PWD. Submit from a folder that every node can write."
}

# ---- Where the ranks go ----

# count_gpus LIST: in Slurm's spellings, such as gres:gpu:4, gres/gpu=4 and gpu:a100:2(IDX:0,2).
count_gpus() {
    local item items total=0
    IFS=, read -ra items <<<"$1"
    for item in "${items[@]%%(*}"; do
        [[ $item =~ ^(gres[:/])?gpu($|[:=]) ]] || continue
        if [[ $item =~ [:=]([0-9]+)$ ]]; then ((total += BASH_REMATCH[1])); else ((++total)); fi
    done
    echo "$total"
}

# count_cpus LIST: such as 0-3,8.
count_cpus() {
    local range total=0
    for range in ${1//,/ }; do ((total += ${range#*-} - ${range%-*} + 1)); done
    echo "$total"
}

# Sets the arrays `nodes`, `cpus` and `gpus`. A job that has whole nodes gets all their GPUs, but
# uses as many as it asked for.
survey_nodes() {
    local line node names cpu_count gpu_count index most in_all granted=0
    nodes=() cpus=() gpus=()
    while read -r line; do
        [[ $line =~ ^Nodes=([^ ]+)\ CPU_IDs=([-0-9,]+)\ .*GRES=([^ ]*) ]] || continue
        names=${BASH_REMATCH[1]} cpu_count=$(count_cpus "${BASH_REMATCH[2]}")
        gpu_count=$(count_gpus "${BASH_REMATCH[3]}")
        for node in $(scontrol show hostnames "$names"); do
            nodes+=("$node") cpus+=("$cpu_count") gpus+=("$gpu_count")
            ((granted += gpu_count))
        done
    done <<<"$record"
    most=$(count_gpus "$(field TresPerNode)") in_all=$(count_gpus "$(field TresPerJob)")
    if ((most == 0 && in_all > 0 && granted > in_all)); then
        most=$(((in_all - 1) / ${#nodes[@]} + 1))
    fi
    for index in "${!gpus[@]}"; do
        if ((most > 0 && gpus[index] > most)); then gpus[index]=$most; fi
    done
}

has_gpus() { [[ ${gpus[*]} == *[1-9]* ]]; }
has_even_gpus() { [[ $(printf '%s\n' "${gpus[@]}" | sort -u) == "${gpus[0]}" ]]; }

# The record shows one task a node also when none were asked for. Slurm then lays out a task for
# each CPU in SLURM_TASKS_PER_NODE, and sets no SLURM_NTASKS, though an outer job may have.
names_its_tasks() {
    (($(number NumTasks) > $(number NumNodes) || $(number NtasksPerN:B:S:C) > 0)) ||
        (($(count_gpus "$(field TresPerTask)"))) ||
        [[ $SLURM_NTASKS == $(number NumTasks) && $SLURM_TASKS_PER_NODE == 1?(\(*\)) &&
            ! -v SLURM_STEP_ID ]]
}

# srun takes these for options. Without them, a step gets what its job has, and every rank sees all
# the GPUs of its node, as NCCL needs. With --gpu-bind=none, 22.05 drops CUDA_VISIBLE_DEVICES.
forget_srun_options() {
    if [[ -v SLURM_STEP_ID ]]; then unset "${!SLURM_STEP@}" "${!SLURM_CPU_BIND@}"; fi
    unset SLURM_NTASKS SLURM_NPROCS SLURM_GPUS SLURM_GPU_BIND SLURM_TRES_{PER_TASK,BIND}
    unset SRUN_CPUS_PER_TASK SLURM_NTASKS_PER_{NODE,GPU,TRES}
    unset "${!SLURM_CPUS_PER_@}" "${!SLURM_GPUS_PER_@}" "${!SLURM_MEM_PER_@}"
    has_gpus || unset SLURM_GPUS_ON_NODE SLURM_JOB_GPUS
}

give_each_gpu_a_rank() {
    local index rank tasks=0
    for index in "${!nodes[@]}"; do
        ((cpus[index] >= gpus[index])) || finish 2 "the ${gpus[index]} GPUs on ${nodes[index]}" \
            "would have to share ${cpus[index]} CPU(s). Add --cpus-per-gpu=4 --mem-per-gpu=8G to" \
            "sbatch's options."
        for ((rank = 0; rank < gpus[index]; rank++, tasks++)); do echo "${nodes[index]}"; done
    done >"$notes/hosts"
    SLURM_TASKS_PER_NODE=$(IFS=, && echo "${gpus[*]}")
    export SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks SLURM_TASKS_PER_NODE
    if has_even_gpus; then export SLURM_NTASKS_PER_NODE=${gpus[0]}; else hosts=$notes/hosts; fi
}

# Puts the layout into Slurm's variables, which srun and every MPI's mpirun read.
place_ranks() {
    local tasks='' node_tasks task_cpus
    node_tasks=$(number NtasksPerN:B:S:C) task_cpus=$(number CPUs/Task)
    survey_nodes
    if names_its_tasks; then tasks=$(number NumTasks); fi
    # For a range of nodes, the record counts the tasks of the fewest.
    if ((node_tasks)); then tasks=${SLURM_NTASKS:-$tasks}; fi
    forget_srun_options
    if [[ ! $tasks ]] && has_gpus; then
        give_each_gpu_a_rank
    else
        if [[ $tasks ]]; then export SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks; fi
        if ((node_tasks)); then export SLURM_NTASKS_PER_NODE=$node_tasks; fi
        # Releases of srun differ in which they read.
        if ((task_cpus > 1)); then export {SLURM,SRUN}_CPUS_PER_TASK="$task_cpus"; fi
    fi
    if has_gpus; then
        # Under --gpus-per-task, mpirun's daemon is one task, and would get one GPU for its ranks.
        if has_even_gpus; then export SLURM_GPUS_PER_NODE=${gpus[0]}; fi
    elif ((task_cpus <= 1 && tasks <= 1 && $(number NumCPUs) <= 2)); then # A core may be 2 CPUs.
        say "warning: this job has one core and no GPU. Ask for --cpus-per-task or" \
            "--gpus-per-node, with --mem and --time: \`t5mpi check INPUT\` prints the line."
    fi
}

# ---- The launcher ----

# Intel's and Cray's MPI are built on MPICH too.
links_mpich() { [[ $(ldd "$program" 2>/dev/null) =~ libmpich|libmpi(_[a-z_0-9]+)?\.so\.12 ]]; }

# Prints the plugin of srun that suits the program's MPI: the site's default if that does.
choose_mpi_type() {
    local usual=pmix suited='pmix[_a-z0-9]*'
    if [[ ${SLURM_MPI_TYPE:-none} != none ]]; then echo "$SLURM_MPI_TYPE" && return; fi
    if links_mpich; then usual=pmi2 suited='pmi2|cray_shasta'; fi
    if [[ $(scontrol show config) =~ MpiDefault\ *=\ *($suited) ]]; then
        echo "${BASH_REMATCH[1]}"
    elif [[ $(srun --mpi=list 2>&1) == *$usual* ]]; then
        echo "$usual"
    fi
}

# On these signals, mpirun and its daemons would kill the ranks in the middle of their save. Open
# MPI splits its daemon's command at spaces, so the words of a shield have none.
choose_shield() {
    shield=(env '--block-signal=TERM,HUP')
    "${shield[@]}" true 2>/dev/null && return
    shield=(perl -MPOSIX -e 'sigprocmask(SIG_BLOCK,POSIX::SigSet->new(SIGTERM,SIGHUP));exec@ARGV')
    "${shield[@]}" true 2>/dev/null && return
    shield=()
    say "warning: without Perl or coreutils 8.31, SIGTERM reaches ${launcher[0]}, which may kill" \
        "the ranks before they have saved. Load either, or launch with srun."
}

add_srun_options() {
    launcher+=(${1:+"--mpi=$1"} --export=ALL)
    if [[ $hosts ]]; then launcher+=(--distribution=arbitrary --nodelist="$hosts"); fi
}

# Other MPIs pass the environment on by themselves, and know none of these.
add_open_mpi_options() {
    local name version
    version=$("${launcher[0]}" --version 2>&1)
    [[ $version == *@(Open MPI|OpenRTE|open-mpi)* ]] || return 0
    launcher+=(--bind-to none)
    for name in "${!T5MPI_@}"; do launcher+=(-x "$name"); done
    ((${#shield[@]})) || return 0
    case $version in
    *") "[1-4].*) launcher+=(--mca orte_launch_agent "${shield[*]} orted") ;;
    *) launcher+=(--prtemca prte_launch_agent "${shield[*]} prted") ;;
    esac
}

# A lone srun or mpirun gets the options that it needs. A longer command is taken as it is.
choose_launcher() {
    local mpi_type usual=mpirun split
    mpi_type=$(choose_mpi_type)
    if [[ $mpi_type ]]; then usual=srun; fi
    # xargs heeds quotes, and expands nothing.
    split=$(xargs printf '%s\n' <<<"${T5MPI_LAUNCHER:-$usual}" 2>/dev/null) ||
        finish 2 "T5MPI_LAUNCHER has a quote that is not closed."
    mapfile -t launcher <<<"$split"
    type -P -- "${launcher[0]}" >/dev/null || finish 2 "cannot find \"${launcher[0]}\"." \
        "Load your MPI's module, or set T5MPI_LAUNCHER to srun, mpirun or a whole command."
    if [[ ${launcher[0]##*/} == srun ]]; then uses_srun=yes; else choose_shield; fi
    case ${#launcher[@]}:${launcher[0]##*/} in
    1:srun) add_srun_options "$mpi_type" ;;
    1:mpirun* | 1:mpiexec*) add_open_mpi_options ;;
    esac
}

# ---- Running ----

# Where jobs are preempted, tells the ranks the time from SIGTERM to SIGKILL, to compare a save with.
export_grace_time() {
    local partition grace
    partition=$(scontrol show partition "$(field Partition)" 2>/dev/null)
    [[ $partition =~ PreemptMode=[A-Z,]*(REQUEUE|CANCEL) && $partition =~ GraceTime=([0-9]+) ]] ||
        return 0
    grace=${BASH_REMATCH[1]}
    if [[ $(scontrol show config) =~ KillWait\ *=\ *([0-9]+) ]]; then ((grace += BASH_REMATCH[1])); fi
    export T5MPI_GRACE_SECONDS=${T5MPI_GRACE_SECONDS:-$grace}
}

# watch_launcher PID. It counts its own sleeps, since the clock runs on while a job is suspended.
watch_launcher() {
    local ticks=0 lingered=0
    trap '' USR1
    while sleep 1 && kill -0 "$1" 2>/dev/null; do
        # mpirun waits for an unreachable node until TCP gives up.
        if lost_a_peer && ((++lingered > LINGER_SECONDS)); then
            kill -KILL "$1"
            return
        fi
        # Slurm announces a grace time only to job steps, and mpirun's ranks here are in none.
        if [[ ! $uses_srun ]] && ((++ticks % 10 == 0)) && read_record && is_preempted; then
            touch "$T5MPI_STOP_REQUEST"
        fi
    done
}

# Returns the ranks' exit status. They run in the background, or traps would wait for their end.
run_ranks() {
    local ranks watcher status
    if (($(number EndTime))); then
        export T5MPI_DEADLINE=$(($(number EndTime) - REQUEUE_SECONDS))
    fi
    "${shield[@]}" "${launcher[@]}" "$program" "$@" &
    ranks=$!
    watch_launcher "$ranks" &
    watcher=$!
    while kill -0 "$ranks" 2>/dev/null; do
        if [[ $terminated == new ]]; then
            terminated=yes
            requeue_if is_being_ended_early # Now: SIGKILL may come before the save is complete.
        fi
        wait "$ranks"
    done
    wait "$ranks"
    status=$?
    kill "$watcher" 2>/dev/null
    return "$status"
}

# Slurm moves the job's end by the time that it was suspended, which the ranks cannot know.
has_gained_time() {
    [[ $(reported reason) == time_limit ]] && ask_slurm && is_running && ! is_preempted &&
        (($(number EndTime) > T5MPI_DEADLINE + REQUEUE_SECONDS)) &&
        (($(number EndTime) > $(date +%s) + LEAST_SECONDS))
}

launch() {
    local status has_crashed=''
    while true; do
        run_ranks "$@"
        status=$?
        if [[ -e $T5MPI_STOP_REQUEST ]]; then
            return "$status"
        elif [[ $status == "$SEGFAULT" && ! -e $T5MPI_STATUS_FILE && ! $has_crashed ]]; then
            # MPI's own start-up crashes now and then: no reason to lose a place in the queue.
            has_crashed=yes
            say "a rank crashed before the work began. Launching once more."
        elif [[ $status == "$STOPPED" && $T5MPI_DEADLINE ]] && has_gained_time; then
            say "the job's time limit has moved. Launching again."
        else
            return "$status"
        fi
    done
}

# ---- Requeuing ----
# A cancel sends the same signals as a preemption, and `scontrol requeue` would undo it. So only
# Slurm's own account of the job can allow a requeue.

# By the time limit, or under PreemptMode=CANCEL. Slurm sets PreemptTime again when it kills the
# job, which tells that from a cancel within the grace time.
is_being_ended_early() {
    ! is_running && { [[ $(field Reason) == TimeLimit ]] ||
        { is_preempted && (($(number PreemptTime) >= $(number EndTime) - 1)); }; }
}

# can_go_on STATUS
can_go_on() {
    if [[ $1 == 2 || $(reported state) == failed ]] && ! lost_a_peer; then return 1; fi
    is_being_ended_early && return
    is_running || return
    is_preempted || { [[ ! $terminated ]] && { (($1 == STOPPED)) || lost_a_peer; }; }
}

# For check_progress, should this attempt have saved nothing.
leave_advice() {
    if is_preempted; then
        return
    elif lost_a_peer; then
        echo "The last one lost a rank: try the nodes with jobs/selftest.slurm." >"$notes/advice"
    else
        echo "Is --time too short?" >"$notes/advice"
    fi
}

# requeue_if CONDITION...: succeeds if the job is requeued. A request that timed out may have been
# carried out, or the job cancelled since, so each try starts from a fresh record.
requeue_if() {
    local try
    for ((try = 1; try <= MOST_TRIES; try++)); do
        ask_slurm || break
        is_requeued && return
        "$@" || return
        if [[ $(field Requeue) == 0 ]]; then
            say "this job may not be requeued."
            return 1
        fi
        if ((try == 1)); then say "requeuing."; fi
        has_requeued=yes
        leave_advice
        scontrol requeue "$job" && return
        pause_after_try "$try"
    done
    say "Slurm's controller did not take the request to requeue, or did not answer."
    return 1
}

conclude() {
    local status=$1
    if lost_a_peer; then
        status=1 # Whatever became of the launcher.
        say "the ranks lost a peer, as after a node's failure."
    fi
    if ((status == 0)); then finish 0 "finished."; fi
    if [[ $(reported reason) == stop_file ]]; then
        finish "$status" "stopped by the STOP file. Submit the same command to go on."
    elif requeue_if can_go_on "$status"; then
        [[ $has_requeued ]] || say "Slurm has requeued the job."
    elif ((status == STOPPED)) || [[ $terminated ]]; then
        finish "$status" "stopped, and not requeued. Submit the same command to go on."
    else
        finish "$status" "failed with exit status $status, and not requeued."
    fi
    exit "$status"
}

# run_job COMMAND [INPUT [key=value ...]]: runs one attempt of the job, and exits.
run_job() {
    local command=$1 words=("${@:2}") shield=() notes='' hosts=''
    local terminated='' uses_srun='' has_requeued=''
    # The folder of a sweep's cell has an equals sign too.
    if [[ $command != selftest && ${2:-=} == @(*=*|-*) && ! -e $2 ]]; then
        words=(input.toml "${words[@]}")
    fi
    identify_job
    say "attempt $((restarts + 1)) on ${SLURM_JOB_NODELIST:-this node}, $(date '+%F %T')"
    check_progress
    trap 'touch "$T5MPI_STOP_REQUEST"' USR1
    trap 'terminated=new; touch "$T5MPI_STOP_REQUEST"' TERM INT HUP
    find_program
    if [[ -v SLURM_ARRAY_TASK_ID ]]; then prepare_array_task "$command"; fi
    place_ranks
    export_grace_time
    choose_launcher
    launch "$command" "${words[@]}"
    conclude $?
}
