#!/usr/bin/env bash
# Stands in for a test runner's program during one check. It lets the runner's own script change the arguments, and then
# starts the real program.
# shellcheck disable=SC2034,SC2317,SC2329 # What seems unused here is used by the runners' scripts.
bin=${0%/*}
program=${0##*/}
home=${bin%/*}
args=("$@")
runs_tests=
preload=" --require \"$home/preload.cjs\""

without_wrappers=":$PATH:"
without_wrappers=${without_wrappers//":$bin:"/:}
without_wrappers=${without_wrappers#:}
without_wrappers=${without_wrappers%:}

# A version manager's own wrapper may look the program up on PATH again, and come back here in the same process.
if [ "${_AUTOPILOT_WRAPPED:-}" = "$program $$" ]; then
    PATH=$without_wrappers exec "$program" "$@"
fi
export _AUTOPILOT_WRAPPED="$program $$"
real=$(PATH=$without_wrappers command -v "$program") || { echo "$program: command not found" >&2; exit 127; }

# The first argument that is no option.
subcommand=
for word in "$@"; do
    case $word in
        [-+]*) ;;
        *) subcommand=$word; break ;;
    esac
done

# Whether an argument matches one of the glob patterns.
has() {
    local word pattern
    for word in "${args[@]}"; do
        for pattern in "$@"; do
            # shellcheck disable=SC2053
            [[ $word != $pattern ]] || return 0
        done
    done
    return 1
}

# usage: replace OLD [NEW]...
replace() {
    local word changed=()
    for word in "${args[@]}"; do
        if [ "$word" = "$1" ]; then changed+=("${@:2}"); else changed+=("$word"); fi
    done
    args=("${changed[@]}")
}

# usage: add_after WORD NEW...
add_after() {
    local place
    for place in "${!args[@]}"; do
        if [ "${args[place]}" = "$1" ]; then
            args=("${args[@]:0:place+1}" "${@:2}" "${args[@]:place+1}")
            return
        fi
    done
}

# For a call that runs tests. What those tests start themselves is no part of the report.
unwrap() {
    runs_tests=yes
    PATH=$without_wrappers
    unset _AUTOPILOT_WRAPPED
    [ -z "${NODE_OPTIONS:-}" ] || NODE_OPTIONS=${NODE_OPTIONS%"$preload"}
}

# usage: finish EXIT_CODE
# If the steps after the tests are to run too, a failure is noted in a file, and not passed on.
finish() {
    [[ -e $home/exit-codes ]] && (($1 > 0 && $1 < 126)) || exit "$1"
    echo "$1" >>"$home/exit-codes"
    exit 0
}

# shellcheck source=/dev/null
. "$home/$program.sh"
[[ $runs_tests && -e $home/exit-codes ]] || exec "$real" "${args[@]}"
"$real" "${args[@]}"
finish $?
