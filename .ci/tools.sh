# Installs what the slower checks and the benchmark need. Source it from the repository's root.

cache=${ANABRANCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/anabranch}
export PYTHONDONTWRITEBYTECODE=1

step() { printf '\n== %s (%d s)\n' "$1" "$SECONDS"; }

fail() {
    echo "error: $1" >&2
    exit 1
}

# Prints a page's block of code: its language, its number among those, and the page.
snippet() { awk -v fence='```'"$1" -v wanted="$2" '/^```/ { is_inside = $0 ~ "^" fence "(,|$)" && ++seen == wanted; next } is_inside' "$3"; }

# Builds each C example of a page into a program, and runs that. It takes the page, the program, a command to run it
# under, and the compiler's flags.
run_c_snippets() {
    local number code
    for number in $(seq "$(grep -c '^```c$' "$1")"); do
        code=$(snippet c "$number" "$1")
        [[ $code == *"int main("* ]] || printf -v code 'int main(void) {\n%s\n}' "$code"
        printf '#include <anabranch.h>\n#include <assert.h>\n#include <stdio.h>\n#include <stdlib.h>\n%s\n' "$code" |
            gcc -std=c11 -x c - "${@:4}" -o "$2"
        "$3" "$2"
    done
}

# Links the libraries and the command. Naming the tests keeps their dependencies' features, so that nothing is built twice.
build_as_tested() { cargo build -q --locked --workspace --lib --bins --tests; }

# A folder in the cache whose name changes whenever one of the given files does.
folder_for() { echo "$cache/$1-$(cat "${@:2}" | sha256sum | cut -c1-12)"; }

# Runs a command that fills a folder, unless it has done so before.
once() {
    if [[ ! -e $1/complete ]]; then
        rm -rf "$1"
        "${@:2}"
        touch "$1/complete"
    fi
}

# Unpacks into a folder those of the given packages that the machine lacks, and whatever they need.
unpack_debian() {
    local debian=$1
    mkdir -p "$debian"/apt/{lists,archives}/partial
    local options=(-qq -o Dir::State::Lists="$debian/apt/lists" -o Dir::Cache="$debian/apt"
        -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)")
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install -y --download-only --no-install-recommends "${@:2}" >/dev/null
    find "$debian/apt/archives" -name '*.deb' -exec dpkg-deb --extract {} "$debian" \;
    rm -r "$debian/apt"
}

python_env=$(folder_for python .ci/requirements.txt)
python=$python_env/bin/python

create_python() {
    # PyPI's torch would bring gigabytes of CUDA with it.
    micromamba create -y -q -p "$python_env" -c conda-forge python=3.11 pytorch-cpu=2.13 torchvision
    "$python" -m pip install -q -r .ci/requirements.txt
}

install_python() { once "$python_env" create_python; }

# Sets `oldest_rust` to a toolchain of the manifest's rust-version, which can also build for AArch64.
install_oldest_rust() {
    local version packages
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' Cargo.toml)
    packages=("rust=$version" "rust-std-aarch64-unknown-linux-gnu=$version" gcc_impl_linux-aarch64)
    oldest_rust=$(folder_for aarch64 <(echo "${packages[@]}"))
    once "$oldest_rust" micromamba create -y -q -p "$oldest_rust" -c conda-forge "${packages[@]}"
}

create_test_data() {
    "$python" tests/peers/node_cases.py "$ANABRANCH_ONNX_NODE_TESTS"
    "$python" -W ignore tests/peers/export_models.py "$ANABRANCH_MODELS"
    "$python" tests/peers/reference.py "$ANABRANCH_MODELS"
    "$python" -W ignore tests/peers/published_models.py "$ANABRANCH_PUBLISHED_MODELS"
    "$python" -W ignore tests/peers/training_reference.py "$ANABRANCH_TRAINING_REFERENCE"
}

prepare_test_data() {
    local data
    data=$(folder_for data .ci/requirements.txt tests/peers/{node_cases,export_models,published_models,reference,training_reference}.py)
    export ANABRANCH_ONNX_NODE_TESTS=$data/nodes ANABRANCH_MODELS=$data/models
    export ANABRANCH_PUBLISHED_MODELS=$data/published
    export ANABRANCH_TRAINING_REFERENCE=$data/training ANABRANCH_PYTHON=$python
    install_python
    once "$data" create_test_data
}
