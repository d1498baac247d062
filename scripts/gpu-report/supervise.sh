#!/bin/bash
# setsid supervise.sh SECONDS COMMAND...
# Runs the command, and exits with its status, or with 124 once the time is up or the caller has
# died. Then it ends all that is left in its session: mpirun's ranks have process groups of their
# own, which timeout(1) would miss. It does not wait for a process that hangs inside a driver.

# signal_session SIGNAL: fails if there was no other process in the session.
signal_session() {
    local stat line state session found=false
    for stat in /proc/[0-9]*/stat; do
        read -r line <"$stat" || continue
        read -r state _ _ session _ <<<"${line##*) }"
        [[ $session == "$$" && ${line%% *} != "$$" && $state != Z ]] || continue
        kill "-$1" "${line%% *}" && found=true
    done 2>/dev/null
    $found
}

trap 'SECONDS=$1' TERM
"${@:2}" </dev/null &
command=$!
exec 2>/dev/null # Bash would announce each process that it has killed.
while kill -0 "$command" && kill -0 "$PPID" && ((SECONDS < $1)); do sleep 0.1; done

status=124
kill -0 "$command" || { wait "$command"; status=$?; }
if signal_session TERM; then
    for _ in {1..10}; do signal_session 0 && sleep 0.2; done
    signal_session KILL
fi
exit "$status"
