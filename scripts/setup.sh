# shellcheck shell=bash
# Sourced by every script: finds the programs that it needs, and installs those that are absent.

set -euo pipefail

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rowcall
# Debian packages land here for a user who may not install them.
unpacked=$cache/debian

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

use_unpacked() {
    [[ -d $unpacked && :$PATH: != *:$unpacked/usr/bin:* ]] || return 0
    local triplet
    triplet=$(uname -m)-linux-gnu
    export PATH=$PATH:$unpacked/usr/bin:$unpacked/usr/sbin
    export LD_LIBRARY_PATH=$unpacked/usr/lib/$triplet:$unpacked/lib/$triplet${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

can_install() {
    ((EUID == 0)) || sudo -n true 2>/dev/null
}

# Fetches packages, with the dependencies that the machine lacks, and unpacks them. It keeps its own package
# lists, since only root can refresh the machine's.
unpack_packages() {
    local package
    local apt=(apt-get -qq -o "Dir::State::Lists=$cache/apt/lists" -o "Dir::Cache=$cache/apt" -o Debug::NoLocking=1)
    mkdir -p "$cache"/apt/{lists,archives}/partial "$unpacked"
    "${apt[@]}" update || return
    "${apt[@]}" install --download-only --no-install-recommends "$@" || return
    for package in "$cache"/apt/archives/*.deb; do
        dpkg -x "$package" "$unpacked" && rm "$package" || return
    done
    use_unpacked
}

install_packages() {
    has apt-get || die "this is not Debian; install the equivalent of: $*"
    echo "Installing $*" >&2
    if can_install; then
        local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
        ((EUID == 0)) || apt=(sudo -E "${apt[@]}")
        "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "$@"
    else
        unpack_packages "$@"
    fi >&2 || die "could not fetch the packages; run: sudo apt-get install $*"
}

# need PROGRAM PACKAGE...
need() {
    has "$1" || install_packages "${@:2}"
}

# Prints the folder of PostgreSQL's server programs: the chosen one, else Debian's newest, else the one on PATH.
find_postgres() {
    local initdb
    if [[ -n ${ROWCALL_TEST_PG_BIN:-} ]]; then
        [[ -x $ROWCALL_TEST_PG_BIN/initdb ]] || die "ROWCALL_TEST_PG_BIN=$ROWCALL_TEST_PG_BIN holds no initdb"
        echo "$ROWCALL_TEST_PG_BIN"
        return
    fi
    initdb=$(compgen -G "/usr/lib/postgresql/*/bin/initdb" || compgen -G "$unpacked/usr/lib/postgresql/*/bin/initdb" ||
        command -v initdb) || return
    dirname "$(sort -V <<<"$initdb" | tail -n 1)"
}

# Also puts that version's psql first on PATH.
need_postgres() {
    find_postgres >/dev/null || install_packages postgresql
    PATH=$(find_postgres):$PATH
}

need_mariadb() {
    PATH=$PATH:/usr/sbin
    need mariadbd mariadb-server-core
    need mariadb mariadb-client-core
}

# Debian's modules are for Debian's own Python, which need not be the first on PATH.
debian_python() {
    local python=/usr/bin/python3
    [[ -x $python ]] || python=python3
    PYTHONPATH=$unpacked/usr/lib/python3/dist-packages "$python" "$@"
}

need_aiosmtpd() {
    debian_python -c 'import aiosmtpd' 2>/dev/null || install_packages python3-aiosmtpd
}

need_rust() {
    has cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    has cargo || die "cargo is not on PATH; install Rust with rustup"
    # A C compiler does not work from an unpacked folder.
    has cc || can_install || die "Rust needs a C compiler; run: sudo apt-get install gcc libc6-dev"
    need cc gcc libc6-dev
}

# need_python_tool PROGRAM REQUIREMENT...: installs it from PyPI, in a virtual environment of its own.
need_python_tool() {
    local venv=$cache/$1
    if ! grep -qsxF "${*:2}" "$venv/requirement"; then
        need python3 python3
        local pip=(python3 -m pip)
        if ! "${pip[@]}" --version &>/dev/null; then
            local wheels=(/usr/share/python-wheels "$unpacked/usr/share/python-wheels") wheel
            find_pip() { find "${wheels[@]}" -name 'pip-*.whl' 2>/dev/null | grep -m 1 .; }
            [[ -n $(find_pip) ]] || install_packages python3-pip-whl
            wheel=$(find_pip || true)
            pip=(python3 "$wheel/pip")
        fi
        python3 -m venv --without-pip "$venv"
        "${pip[@]}" --python "$venv/bin/python" install --quiet --disable-pip-version-check "${@:2}" >&2
        echo "${*:2}" >"$venv/requirement"
    fi
    PATH=$PATH:$venv/bin
}

# build_rowcall debug|release: prints the binary's path.
build_rowcall() {
    local profile=${1/debug/dev}
    (cd "$repo" && cargo build --locked --profile "$profile" --bins --examples && realpath "${CARGO_TARGET_DIR:-target}/$1/rowcall")
}

use_unpacked
