#!/usr/bin/env bash
# Runs the C code's tests under a sanitizer, on a build of its own: sanitize.sh address|thread
# `sanitize.sh fuzz SECONDS` runs the readers' fuzzer under AddressSanitizer instead.
set -euo pipefail
cd "$(dirname "$0")/../.."

case "${1:-}" in
    address | fuzz) sanitizers=address runtime=libasan.so tests="not test_cpu" ;;
    # ThreadSanitizer cannot follow a child that starts threads. python_threads has an ensemble too.
    thread) sanitizers=thread runtime=libtsan.so tests="(same_bits and avx2) or python_threads or sleeping" ;;
    *) echo "usage: $0 address|thread|fuzz" >&2; exit 2 ;;
esac

root=$PWD
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r nnframe setup.py pyproject.toml README.md LICENSE "$copy"
mkdir "$copy/tests"
cp -r tests/backends tests/datasets/table/test_scanner.py "$copy/tests"
cd "$copy"
find . -name '*.so' -delete

NNFRAME_CFLAGS="-Og -g1 -Werror -fsanitize=$sanitizers -fno-sanitize-recover=all" \
    python setup.py -q build_ext --inplace

# With addresses randomised, older runtimes fail to map their shadow memory on newer kernels.
sanitized() {
    setarch -R env LD_PRELOAD="$(${CC:-cc} -print-file-name=$runtime)" OPENBLAS_NUM_THREADS=1 \
        ASAN_OPTIONS=detect_leaks=0:malloc_context_size=5 TSAN_OPTIONS=halt_on_error=1 \
        PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH="$copy" python "$@"
}
sanitized -c "import nnframe.backends.native._scanner" # If that failed, every test would be skipped.
if [[ $1 == fuzz ]]; then
    # Python's own allocator would hide an overrun of a small block.
    PYTHONMALLOC=malloc sanitized "$root/tests/datasets/table/fuzz.py" "$root/build/fuzz" "${@:2}"
else
    sanitized -m pytest -q --capture=sys tests -k "$tests"
fi
