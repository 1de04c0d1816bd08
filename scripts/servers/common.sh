# shellcheck shell=bash
# Sourced by the script of a server, which defines create, start, stop, freeze, thaw and crash, and calls serve.

# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../setup.sh"

folder="" kept=false port=""
as_owner=(setpriv --pdeathsig QUIT)
# The servers refuse to run as root.
((EUID != 0)) || as_owner+=(--reuid nobody --regid "$(id -g nobody)" --clear-groups)

give_to_owner() {
    ((EUID != 0)) || chown -R nobody "$folder"
}

# The tests search all output for this prefix.
new_password() {
    echo "hush$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')"
}

# Ports below the ephemeral range, so that no client takes the port of a server that is stopped for a while.
start_on_free_port() {
    for _ in {1..10}; do
        port=$((10000 + RANDOM % 22000))
        start && return
    done
    return 1
}

clean_up() {
    trap '' INT TERM HUP PIPE
    if $kept; then
        stop
    else
        crash
        rm -rf "$folder"
    fi
}

# serve SCHEME USER DATABASE
serve() {
    local command
    umask 077
    if $kept; then
        (umask 022 && mkdir -p "$folder")
        folder=$(realpath "$folder")
    else
        folder=$(mktemp -d -t "rowcall-$1.XXXXXX")
    fi
    trap clean_up EXIT
    trap 'exit 1' INT TERM HUP PIPE
    cd "$folder" || exit

    [[ -f data/password ]] || create
    start_on_free_port || die "the server did not start: $(tail -n 5 log)"
    echo "$1://$2:$(<data/password)@127.0.0.1:$port/$3 $folder"

    while read -r command; do
        case $command in
        kill) crash ;;
        start) start || die "the server did not start again: $(tail -n 5 log)" ;;
        stop | freeze | thaw) "$command" ;;
        *) die "unknown command $command" ;;
        esac
        echo ok
    done
}
