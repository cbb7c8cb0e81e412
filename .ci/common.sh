# Sourced by the scripts beside it: moves to the project's root, and makes a folder $work that goes when they end.
# To keep that folder and reuse it on the next run, name it in CLOSS_WORK.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if [[ -n ${CLOSS_WORK:-} ]]; then
    mkdir -p "$CLOSS_WORK"
    work=$(realpath "$CLOSS_WORK")
else
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
fi

# Installs those of the named Debian packages that are missing.
need_debian() {
    dpkg -s "$@" > /dev/null 2>&1 && return
    local sudo=sudo
    ((EUID)) || sudo=
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" > /dev/null
}

# conda_forge PREFIX ARGUMENT...: an environment from conda-forge alone.
conda_forge() {
    [[ -d $1 ]] || micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# run_tests PYTHON ARGUMENT...: names the main versions, and runs pytest in two processes.
run_tests() {
    "$1" -c 'import platform, numpy, scipy, sklearn
print("Python", platform.python_version(), *(f"{m.__name__} {m.__version__}" for m in (numpy, scipy, sklearn)))'
    "$1" -m pytest -n 2 "${@:2}"
}
