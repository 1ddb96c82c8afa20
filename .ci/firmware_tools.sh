# Installs what .ci/firmware and .ci/chips need, with no root. Source it after tools.sh.

declare -gA target_of=(
    [cortex-m0]=thumbv6m-none-eabi
    [cortex-m4]=thumbv7em-none-eabihf
    [cortex-m55]=thumbv8m.main-none-eabihf
    [rv32]=riscv32imac-unknown-none-elf
)
# The core has no code of its own for the Cortex-M55.
chips=("${target_of[cortex-m0]}" "${target_of[cortex-m4]}" "${target_of[rv32]}")
targets=("${chips[@]}" "${target_of[cortex-m55]}")
debian_packages=(qemu-system-arm qemu-system-misc gcc-arm-none-eabi cmake make pkg-config)
crates=(cbindgen@0.29.4 defmt-print@1.2.0)

rust_version=$(rustc --version | cut -d' ' -f2)
debian=$(folder_for debian <(echo "${debian_packages[@]}"))
cargo_tools=$(folder_for cargo-tools <(echo "${crates[@]}"))
sysroot=$(folder_for sysroot <(rustc --version; echo "${targets[@]}"))
rust_source=$cache/rust-src-$rust_version
rust_library=$rust_source/lib/rustlib/src/rust/library

install_rust_source() {
    once "$rust_source" micromamba create -y -q -p "$rust_source" -c conda-forge --no-deps "rust-src=$rust_version"
}

# Unoptimised, since they run for less time than optimising would take.
build_cargo_tools() {
    CARGO_PROFILE_DEV_DEBUG=false cargo install -q --locked --debug --root "$cargo_tools" \
        --target-dir "$cargo_tools/build" "${crates[@]}"
    rm -r "$cargo_tools/build"
}

# Compiles `core` for the chips once, optimised for speed as rustup's is, so that every build can share it.
# `alloc` is there to show that the check for an allocator can fail.
build_sysroot() {
    local package=$sysroot/package chip
    install_rust_source
    cargo new -q --lib --vcs none --name empty "$package"
    echo '#![no_std]' >"$package/src/lib.rs"
    RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$rust_library \
        RUSTFLAGS="-Cembed-bitcode=yes -Zforce-unstable-if-unmarked" cargo build -q --release -Zbuild-std=core,alloc \
        --manifest-path "$package/Cargo.toml" --target-dir "$package/target" "${targets[@]/#/--target=}"
    for chip in "${targets[@]}"; do
        install -D -t "$sysroot/lib/rustlib/$chip/lib" \
            "$package/target/$chip"/release/deps/lib{core,alloc,compiler_builtins}-*.rlib
    done
    rm -r "$package"
}

# QEMU, gcc for Arm, and Rust's libraries for the chips.
install_emulators() {
    once "$debian" unpack_debian "$debian" "${debian_packages[@]}"
    local chip libraries
    for chip in "${targets[@]}"; do
        if [[ ! -d $(rustc --print target-libdir --target "$chip") ]]; then
            once "$sysroot" build_sysroot
            export "CARGO_TARGET_$(tr a-z.- A-Z__ <<<"$chip")_RUSTFLAGS=--sysroot=$sysroot"
        fi
    done
    libraries=lib/$(gcc -print-multiarch)
    export PATH=$debian/usr/bin:$PATH
    export LD_LIBRARY_PATH=$debian/usr/$libraries:$debian/$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

install_firmware_tools() {
    install_emulators
    once "$cargo_tools" build_cargo_tools
    export PATH=$cargo_tools/bin:$PATH
}
