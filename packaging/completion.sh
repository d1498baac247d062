# shellcheck shell=bash
# Bash completion for t5mpi. It asks the program for every name, so it suits any version.

_t5mpi_commands() { "$1" --help | sed -nE 's/^  t5mpi \[?([-a-z]+).*/\1/p'; }
_t5mpi_keys() { "$1" help | sed -nE "s/^  ([a-z_0-9]+\.[a-z_0-9]+).*/\1$2/p"; }
_t5mpi_values() { "$1" help "$2" | grep '^ *Allowed:' | grep -oE '"[a-z_0-9]+"|true|false' | tr -d '"'; }
_t5mpi_usage() { "$1" --help | grep -F -e "  t5mpi $2 " -e "  t5mpi [$2] "; }

# Prints what may stand at the cursor. Where nothing fits, bash offers file names.
_t5mpi_candidates() {
    local program=${1/#\~/$HOME} word=$2 before=$3 command=${COMP_WORDS[1]} input_at=2 usage
    if ((COMP_CWORD == 1)); then
        _t5mpi_commands "$program"
        echo --help
        compgen -f -X '!*.toml' -- "$word"
        compgen -d -S / -- "$word"
        return
    fi
    if [[ $command == help ]]; then _t5mpi_keys "$program" && return; fi
    if [[ $command == *[./]* ]]; then command=train input_at=1; fi

    # Bash makes a word of the equals sign in key=value and --option=value.
    if [[ $before == = ]]; then before=${COMP_WORDS[COMP_CWORD - 2]}; fi
    if [[ $before != -* && " ${COMP_WORDS[*]:COMP_CWORD-1:2} " == *" = "* ]]; then
        _t5mpi_values "$program" "$before"
        return
    fi
    usage=$(_t5mpi_usage "$program" "$command")
    if [[ $before == --* && $usage =~ "$before "([^]]+) ]]; then
        if [[ ${BASH_REMATCH[1]} == *"|"* ]]; then tr '|' '\n' <<<"${BASH_REMATCH[1]%|STEP}"; fi
    elif [[ $word == -* ]]; then
        grep -oE -- '--[-a-z]+' <<<"$usage"
    elif [[ $usage == *key=value* && ($usage != *" INPUT"* || $COMP_CWORD -gt $input_at) ]]; then
        _t5mpi_keys "$program" =
    fi
}

_t5mpi() {
    local candidate
    COMPREPLY=()
    while read -r candidate; do
        if [[ $candidate == "$2"* ]]; then COMPREPLY+=("$candidate"); fi
    done < <(_t5mpi_candidates "$@" 2>/dev/null)
    if [[ ${COMPREPLY[0]:-} == *[=/] ]]; then compopt -o nospace 2>/dev/null; fi
    return 0
}

complete -o default -F _t5mpi t5mpi
