#!/usr/bin/env bash
# Runs the firmware under QEMU, and decodes its log. The exit status is the firmware's.
set -euo pipefail
qemu-system-arm -machine mps2-an386 -display none -semihosting-config enable=on,target=native -kernel "$1" |
    defmt-print -e "$1" --log-format '{L} {s}'
