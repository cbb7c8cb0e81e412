# Sourced by the scripts that build for another platform, and test under an emulator.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

python3 -m venv "$work/tools"
"$work/tools/bin/pip" install --quiet meson ninja cython
PATH="$work/tools/bin:$PATH"

# install_wheels FOLDER PIP_OPTION...: closs's dependencies and those of the tests, for the target's Python 3.11.
install_wheels() {
    local needed
    mapfile -t needed < <(python -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")')
    [[ -d $1/sklearn ]] || pip install --quiet --python-version 3.11 --only-binary :all: --target "$@" \
        "${needed[@]}" colorama cvxpy hypothesis mpmath pandas pytest pytest-xdist skops
}

# Builds by $work/cross.ini, and leaves the package in $work/install/closs.
cross_build() {
    meson setup --reconfigure "$work/build" --cross-file "$work/cross.ini" -Dwerror=true \
        -Dpython.platlibdir="$work/install" -Dpython.purelibdir="$work/install" -Dpython.bytecompile=-1
    meson install -C "$work/build" --quiet
}

# emulated_tests PYTHON ARGUMENT...: by default the compiled core, and fits by each of its solvers.
emulated_tests() {
    local python=$1
    shift
    (($#)) || set -- tests/core \
        tests/estimators/test_linear.py::test_iris_objectives \
        tests/estimators/test_saving.py \
        tests/hard_inputs/test_resources.py::test_fits_in_threads_give_the_serial_answers
    "$python" -c 'from closs import _core; print("SIMD levels:", *_core.SIMD_LEVELS)'
    "$python" -m pytest "$@"
}
