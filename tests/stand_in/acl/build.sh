#!/bin/sh
# Builds the stand-in into OUT_DIR, in both of CANN's layouts. The include folder must hold acl/acl.h.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
. "$here/../common/prepare.sh"
mkdir -p "$out/objects"

# Takes a name, the sources as one word, and the flags. An object is kept while its preprocessed text stands.
compile() {
    object=$out/objects/$1 text=$work/$1.ii sources=$2
    shift 2
    unit $sources | g++ "$@" -E -x c++ - -o "$text"
    stamp=$({ g++ --version && echo "$@" && cat "$text"; } | cksum)
    if [ "$stamp" != "$(cat "$object.stamp" 2>/dev/null)" ]; then
        rm -f "$object.stamp"
        unit $sources | g++ "$@" -c -x c++ - -o "$object.o"
        echo "$stamp" >"$object.stamp"
    fi
}

# Takes the layout, 1 if it is the classic one, and the names of its libraries.
lay_out() {
    layout=$1 folder=$out/$1/lib64
    mkdir -p "$folder"
    link_library "$folder/libstand_in.so" "$here/$layout.map" -fPIC -DIS_CLASSIC="$2" "$here/layout.cpp" \
        "$out/objects/loops.o" "$out/objects/runtime.o" "$out/objects/operators.o"
    shift 2
    for name; do ln -sf libstand_in.so "$folder/$name.so"; done
}

compile loops "gemm view formulas products pools rows" "$@" -O3 -fwrapv -fno-math-errno &
loops=$!
compile runtime "core faults memory scheduler calls chip device allocation stream event copies callbacks
    capture model building interpreter" "$@" -Og
compile operators "descriptors executor elementwise_operators cube_operators row_operators moving_operators
    om_format offline" "$@" -Og
wait $loops

lay_out split 0 libacl_rt libacl_mdl libnnopbase libopapi_math libopapi_nn
lay_out classic 1 libascendcl libnnopbase libopapi

if [ "$self_test" ]; then
    compile self_test "self_test self_test_models self_test_operators" "$@"
    # The classic layout lacks some functions, which the test then does not call.
    for layout in split classic; do
        g++ -pthread "$out/objects/self_test.o" "$out/$layout/lib64/libstand_in.so" -o "$work/self_test"
        "$work/self_test" $layout
    done
fi
