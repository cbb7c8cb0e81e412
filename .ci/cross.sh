# Sourced by the scripts that build for another platform, and test under an emulator.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

python3 -m venv "$work/tools"
"$work/tools/bin/pip" install --quiet meson ninja cython
PATH="$work/tools/bin:$PATH"

# install_wheels FOLDER PIP_OPTION...: closs's dependencies and those of the tests, for the target's Python 3.11.
install_wheels() {
    local needed
    mapfile -t needed < <(python -c 'import tomllib
project = tomllib.load(open("pyproject.toml", "rb"))["project"]
print(*project["dependencies"], *project["optional-dependencies"]["test"], sep="\n")')
    # pip reads the requirements' markers for this platform, and so leaves out the two that Windows adds.
    [[ -d $1/sklearn ]] ||
        pip install --quiet --python-version 3.11 --only-binary :all: --target "$@" "${needed[@]}" colorama tzdata
}

# Builds by $work/cross.ini, and leaves the package in $work/install/closs.
cross_build() {
    meson setup --reconfigure "$work/build" --cross-file "$work/cross.ini" -Dwerror=true \
        -Dpython.platlibdir="$work/install" -Dpython.purelibdir="$work/install" -Dpython.bytecompile=-1
    meson install -C "$work/build" --quiet
}

# emulated_tests PYTHON ARGUMENT...
emulated_tests() {
    "$1" -c 'from closs import _core; print("SIMD levels:", *_core.SIMD_LEVELS)'
    run_tests "$@"
}
