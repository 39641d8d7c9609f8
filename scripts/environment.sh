# Sourced by the other scripts. `prepare [EXTRAS]` makes .venv and installs the checkout into it,
# again only when pyproject.toml has changed. PYTHON chooses the interpreter, VENV the folder.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${VENV:-$root/.venv}

prepare() {
    local extras=${1:-gymnasium} python=${PYTHON:-python3}
    local stamp="$venv/installed-$extras"
    cmp -s "$root/pyproject.toml" "$stamp" && return
    if [ ! -x "$venv/bin/pip" ]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "jaxlinrl needs Python 3.11 or newer: set PYTHON to one." >&2
            exit 1
        fi
        "$python" -m venv "$venv"
    fi
    echo "Installing jaxlinrl[$extras] into $venv" >&2
    "$venv/bin/python" -m pip install --quiet --editable "$root[$extras]" >&2
    cp "$root/pyproject.toml" "$stamp"
}
