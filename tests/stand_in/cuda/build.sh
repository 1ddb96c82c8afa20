#!/bin/sh
# Builds the stand-in into OUT_DIR. The include folders must hold CUDA 13's cuda.h and nvrtc.h.
set -eu

self_test=
if [ "${1-}" = --self-test ]; then
    self_test=yes
    shift
fi
if [ $# -lt 2 ]; then
    echo "usage: $0 [--self-test] OUT_DIR INCLUDE_DIR..." >&2
    exit 2
fi

here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
out=$(cd "$1" && pwd)
shift
for folder; do
    set -- "$@" -isystem "$folder"
    shift
done
work=$(mktemp -d "$out/build.XXXXXX")
trap 'rm -rf "$work"' EXIT

# A fortified longjmp and shadow stacks both object to fibres.
set -- "$@" -iquote "$here" -std=c++20 -Wall -Wextra -Werror -pthread -fPIC -ffp-contract=off \
    -U_FORTIFY_SOURCE -fcf-protection=none

# The loops get the optimiser. The rest is one unit, which compiles several times faster than its parts.
unit() {
    for name; do echo "#include \"$name.cpp\""; done
}
unit gemm grid fibre | g++ "$@" -O3 -c -x c++ - -o "$work/loops.o"
unit core device faults memory scheduler stream capture copies graph executable \
    cache compiler real_nvrtc nvrtc module blas |
    g++ "$@" -Og -Xassembler -I"$here" -c -x c++ - -o "$work/rest.o"

# No soname, so that a real NVRTC can be loaded beside it. Never unloaded, since it owns a thread.
g++ -shared -pthread "$work/rest.o" "$work/loops.o" -ldl -o "$work/library" \
    -Wl,-Bsymbolic,-z,nodelete,-z,defs -Xlinker --version-script="$here/exports.map"
mv -f "$work/library" "$out/libstand_in.so"
for name in libcuda.so.1 libnvrtc.so.12 libnvrtc.so.13 libcublas.so.12 libcublas.so.13; do
    ln -sf libstand_in.so "$out/$name"
done

if [ "$self_test" ]; then
    g++ "$@" "$here/self_test.cpp" "$out/libstand_in.so" -o "$work/self_test"
    STAND_IN_CACHE=${STAND_IN_CACHE:-$work/cache} "$work/self_test"
fi
