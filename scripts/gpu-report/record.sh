# shellcheck shell=bash disable=SC2034 # The judges read output.
# Runs steps and appends them to $report. Nothing is held back or rewritten, so the file is of use
# whenever the script is killed: its last heading names the step that was running.

# The caller sets these. A step's seconds are out of USUAL_BUDGET, and scale with the budget.
report='' budget='' only=''
readonly USUAL_BUDGET=570 # Leaves time to unpack, and to end the last step, within 10 minutes.
readonly FENCE='~~~~~~~~'

helpers=$(dirname "${BASH_SOURCE[0]}")
rows=() failures=0 supervisor='' title='' status='' output=''

scaled() { echo $((($1 * budget + USUAL_BUDGET - 1) / USUAL_BUDGET)); }

# begin_report HEADING TEXT
begin_report() {
    if [[ -s $report ]]; then
        (($(grep -ac "^$FENCE" "$report") % 2 == 0)) ||
            printf '\n%s\n\nResult: cut off.\n' "$FENCE" >>"$report"
        echo >>"$report"
    fi
    printf '# %s\n\n%s\n' "$1" "$2" >>"$report" || exit 2
}

end_report() {
    printf '\n## Summary\n\n| step | result |\n|---|---|\n' >>"$report"
    printf '%s\n' "${rows[@]}" >>"$report"
    echo "Wrote $report; $failures steps failed." >&2
}

# result TEXT: of the current step. A text that starts with FAILED counts as a failure.
result() {
    printf '\nResult: %s\n' "$1" >>"$report"
    echo "$title: $1" >&2
    rows+=("| $title | $1 |")
    [[ $1 != FAILED* ]] || failures=$((failures + 1))
}

# announce TITLE: fails for a step that was not asked for.
announce() {
    [[ $1 =~ $only ]] || return
    title=$1
    printf '\n## %s\n' "$title" >>"$report"
}

skip() { announce "$1" && result "skipped: $2"; }

# capture SECONDS COMMAND...: sets `status` and `output`. The command writes to the report itself.
capture() {
    local start
    printf '\nStarted at %s s, and allowed %s s.\n\n%s\n$ %s\n' "$SECONDS" "$1" "$FENCE" "${*:2}" \
        >>"$report"
    start=$(stat -c %s "$report")
    setsid "$BASH" "$helpers/supervise.sh" "$@" &>>"$report" &
    supervisor=$!
    wait "$supervisor"
    status=$? supervisor=''
    output=$(tail -c "+$((start + 1))" "$report" | tr -d '\0')
    printf '\n%s\n' "$FENCE" >>"$report"
}

# step TITLE SECONDS JUDGE COMMAND...: JUDGE prints the result from `status` and `output`. Fails
# unless the step passed.
step() {
    local seconds verdict
    seconds=$(scaled "$2")
    status=1 output=''
    announce "$1" || return
    if ((SECONDS + seconds > budget)); then
        result "FAILED: not started, since too little of the $budget s is left"
        return 1
    fi
    capture "$seconds" "${@:4}"
    if ((status == 124)); then verdict="FAILED: not finished in $seconds s"; else verdict=$("$3"); fi
    result "$verdict"
    [[ $verdict != FAILED* && $verdict != skipped* ]]
}

# For a trap: ends the running step, and then the report.
interrupt_report() {
    if [[ $supervisor ]]; then
        kill "$supervisor"
        wait "$supervisor"
        printf '\n%s\n' "$FENCE" >>"$report"
        result "FAILED: interrupted"
    fi
    end_report
    exit 1
}
