#!/bin/sh
# Installs the header, the shared library and the pkg-config file: install.sh PREFIX [LIBRARY]
set -eu
ffi=$(dirname "$0")
prefix=${1:?usage: install.sh PREFIX [LIBRARY]}
install -D -m 755 -t "$prefix/lib" "${2:-$ffi/../target/release/libanabranch_ffi.so}"
install -D -m 644 -t "$prefix/include" "$ffi/include/anabranch.h"
install -D -m 644 -t "$prefix/lib/pkgconfig" "$ffi/anabranch.pc"
