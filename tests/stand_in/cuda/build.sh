#!/bin/sh
# Builds the stand-in into OUT_DIR. The include folders must hold CUDA 13's cuda.h and nvrtc.h.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
. "$here/../common/prepare.sh"

# Only the loops get the optimiser.
unit gemm grid fibre | g++ "$@" -O3 -c -x c++ - -o "$work/loops.o"
unit core faults memory scheduler calls device allocation stream capture copies graph executable \
    cache compiler real_nvrtc nvrtc module blas |
    g++ "$@" -Og -Xassembler -I"$here" -c -x c++ - -o "$work/rest.o"

link_library "$out/libstand_in.so" "$here/exports.map" "$work/rest.o" "$work/loops.o"
for name in libcuda.so.1 libnvrtc.so.12 libnvrtc.so.13 libcublas.so.12 libcublas.so.13; do
    ln -sf libstand_in.so "$out/$name"
done

if [ "$self_test" ]; then
    g++ "$@" "$here/self_test.cpp" "$out/libstand_in.so" -o "$work/self_test"
    STAND_IN_CACHE=${STAND_IN_CACHE:-$work/cache} "$work/self_test"
fi
