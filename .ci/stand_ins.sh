# Installs the vendors' headers, compilers and stub libraries, and builds the stand-in drivers. Source it after tools.sh.

export ANABRANCH_CUDA_FILES ANABRANCH_ACL_FILES ANABRANCH_TORCH_NPU
ANABRANCH_CUDA_FILES=$(folder_for cuda .ci/stand_ins.sh)
ANABRANCH_ACL_FILES=$(folder_for acl .ci/stand_ins.sh)
ANABRANCH_TORCH_NPU=$ANABRANCH_ACL_FILES/wheel/torch_npu

# The wheels are laid out as a user's site-packages is.
install_wheels() { "$python" -m pip install -q --no-deps --target "$ANABRANCH_CUDA_FILES/wheels-$1" "${@:2}"; }

# Takes the folder's name, the package, its stub library, and the name to load that by.
install_stub() {
    local folder=$ANABRANCH_CUDA_FILES/$1
    micromamba create -y -q -p "$folder" -c conda-forge --no-deps "$2"
    ln -s "targets/x86_64-linux/lib/stubs/$3" "$folder/$4"
}

install_cuda_files() {
    install_wheels 12 nvidia-cuda-nvrtc-cu12==12.4.127
    install_wheels 13 nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96
    install_stub driver-stub-12 cuda-driver-dev_linux-64=12.4 libcuda.so libcuda.so
    install_stub driver-stub-13 cuda-driver-dev_linux-64=13.0 libcuda.so libcuda.so
    install_stub cublas-stub-12 libcublas-dev=12.4 libcublas.so libcublas.so.12
    install_stub cublas-stub-13 libcublas-dev=13.1.0 libcublas.so libcublas.so.13
}

# The wheel is only unpacked, for its headers.
install_acl_files() {
    "$python" -m pip download -q --no-deps --only-binary=:all: --python-version 3.11 \
        --platform manylinux_2_28_x86_64 -d "$ANABRANCH_ACL_FILES" torch-npu==2.14.0
    "$python" -m zipfile -e "$ANABRANCH_ACL_FILES"/torch_npu-*.whl "$ANABRANCH_ACL_FILES/wheel"
}

prepare_stand_ins() {
    install_python
    once "$ANABRANCH_CUDA_FILES" install_cuda_files
    once "$ANABRANCH_ACL_FILES" install_acl_files
    tests/stand_in/cuda/build.sh --self-test "$ANABRANCH_CUDA_FILES"/{stand-in,wheels-13/nvidia/cu13/include}
    tests/stand_in/acl/build.sh --self-test "$ANABRANCH_ACL_FILES/stand-in" "$ANABRANCH_TORCH_NPU/include"
}

# Runs a command with the stand-in as its GPU.
on_cuda_stand_in() {
    ANABRANCH_LIBRARY_PATH=$ANABRANCH_CUDA_FILES/stand-in STAND_IN_CACHE=$PWD/target/stand-in "$@"
}

# Takes a layout, split or classic, and runs a command with that stand-in as its CANN.
on_acl_stand_in() { ANABRANCH_LIBRARY_PATH=$ANABRANCH_ACL_FILES/stand-in/$1 "${@:2}"; }

# Runs a command so that real NVRTC, 12.4 and 13.0, also compiles each program that the stand-in does.
with_nvrtc() {
    local wheels=$ANABRANCH_CUDA_FILES/wheels
    STAND_IN_NVRTC=$wheels-12/nvidia/cuda_nvrtc/lib/libnvrtc.so.12:$wheels-13/nvidia/cu13/lib/libnvrtc.so.13 "$@"
}
