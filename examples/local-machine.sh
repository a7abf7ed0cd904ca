#!/bin/sh
# Stands in for a cloud, where each "machine" is an agent on this computer. See docs/renting.md.
set -eu
machines=${XDG_STATE_HOME:-$HOME/.local/state}/allotd-machines
machine=$machines/$ALLOTD_HOST

is_running() {
    [ -e "$machine/pid" ] && ps -ww -o args= -p "$(cat "$machine/pid")" | grep -qF -- "$ALLOTD_HOST"
}

case $1 in
start)
    mkdir -p "$machines"
    mkdir "$machine" 2>/dev/null || exit 0 # it has been started already
    number=${ALLOTD_HOST%-*} # the id is TEMPLATE-NUMBER-CHECKSUM
    port=$((22000 + ${number##*-} % 100 * 10)) # agents on one computer must not offer the same ports
    allotd agent --host "$ALLOTD_HOST" --resources "$ALLOTD_META" --ports "$port-$((port + 9))" \
        --state "$machine/state" --stop-tasks >"$machine/log" 2>&1 &
    echo $! >"$machine/pid"
    ;;
stop)
    if is_running; then kill "$(cat "$machine/pid")"; fi
    while is_running; do sleep 1; done
    rm -rf "$machine"
    ;;
esac
