#!/usr/bin/env bash
# Gathers in target/gpu-bundle what run.py needs on a machine with no Rust and no network.
# It needs cargo, strip, and python3 with pip.
set -euo pipefail
cd "$(dirname "$0")/../.."

vision=0.28.0
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/bundle
mkdir -p "$bundle/torchvision"

# Only the files that define the networks: they are plain Python, and so suit any build of PyTorch.
python3 -m pip download -q --no-deps --only-binary=:all: --python-version 3.12 \
    --platform manylinux_2_28_x86_64 -d "$work" "torchvision==$vision"
python3 -m zipfile -e "$work"/torchvision-*.whl "$work/wheel"
cp "$work/wheel/torchvision-$vision.dist-info/LICENSE" "$bundle/torchvision"
(
    cd "$work/wheel/torchvision"
    cp --parents _internally_replaced_utils.py _utils.py ops/misc.py \
        models/{_api,_meta,_utils,googlenet,inception,mobilenetv2,resnet,squeezenet}.py "$bundle/torchvision"
)

options=(--locked --release --message-format=json-render-diagnostics)
cargo build "${options[@]}" -p anabranch --bin anabranch >"$work/messages"
cargo test "${options[@]}" --no-run -p anabranch-tests --test conformance --test accelerators >>"$work/messages"

executable() {
    python3 - "$work/messages" "$1" <<'PYTHON'
import json, sys
messages = map(json.loads, open(sys.argv[1]))
[path] = {m["executable"] for m in messages if m.get("executable") and m["target"]["name"] == sys.argv[2]}
print(path)
PYTHON
}

for name in anabranch conformance accelerators; do
    path=$(executable "$name")
    strip -o "$bundle/$name" "$path"
done
git describe --always --dirty >"$bundle/revision" || echo unknown >"$bundle/revision"

mkdir -p target
rm -rf target/gpu-bundle
mv "$bundle" target/gpu-bundle
du -sh target/gpu-bundle
