# Runs checks beside the others, to keep every core busy. Source it from the repository's root.

background_logs=$(mktemp -d)
declare -A background_jobs

# Starts a command under a name, in a process group that ends when this script does.
in_background() {
    setsid "${@:2}" >"$background_logs/$1" 2>&1 &
    background_jobs[$1]=$!
}

# Waits for the command of that name, prints its output, and fails if it did.
finish() {
    local status=0
    wait "${background_jobs[$1]}" || status=$?
    unset "background_jobs[$1]"
    cat "$background_logs/$1"
    [[ $status == 0 ]] || fail "$1 ended with status $status"
}

end_background() {
    for job in "${background_jobs[@]}"; do
        kill -- "-$job" 2>/dev/null || true
    done
    rm -r "$background_logs"
}

trap end_background EXIT
