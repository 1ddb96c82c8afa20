# Sourced by each build.sh once it has set `here`. Reads [--self-test] OUT_DIR INCLUDE_DIR... into `self_test`
# and `out`, makes the temporary folder `work`, and leaves the compiler's flags in "$@".

self_test=
if [ "${1-}" = --self-test ]; then
    self_test=yes
    shift
fi
if [ $# -lt 2 ]; then
    echo "usage: $0 [--self-test] OUT_DIR INCLUDE_DIR..." >&2
    exit 2
fi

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
set -- "$@" -iquote "$here" -iquote "$here/../common" -std=c++20 -Wall -Wextra -Werror -pthread -fPIC \
    -ffp-contract=off -U_FORTIFY_SOURCE -fcf-protection=none

# Prints one unit made of the named sources, which compiles several times faster than its parts. The paths
# are whole, since the compiler would look in the current folder first.
unit() {
    for name; do
        folder=$here
        [ -e "$folder/$name.cpp" ] || folder=$here/../common
        echo "#include \"$folder/$name.cpp\""
    done
}

# Takes the library's path, its version script and its objects.
# No soname, so that a real library can be loaded beside it. Never unloaded, since it owns a thread.
link_library() {
    library=$1 exports=$2
    shift 2
    g++ -shared -pthread "$@" -ldl -o "$work/library" \
        -Wl,-Bsymbolic,-z,nodelete,-z,defs -Xlinker --version-script="$exports"
    mv -f "$work/library" "$library"
}
