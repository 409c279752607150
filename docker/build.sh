#!/usr/bin/env bash
# Builds static binaries and lays out the root of each one's image in OUT/BINARY.
# The Dockerfile and `cargo xtask dist` both call this, so their images hold the same files.
#
#   docker/build.sh OUT BINARY...
#
# FLOTILLA_PREBUILT names a folder of static binaries to use instead of compiling.
set -euo pipefail
shopt -s nullglob

[ $# -ge 2 ] || { echo "usage: $0 OUT BINARY..." >&2; exit 2; }
out=$(realpath -m "$1")
shift
cd "$(dirname "$0")/.."

built=${FLOTILLA_PREBUILT:-}
if [ -z "$built" ]; then
  # Naming the target keeps the flag away from build scripts and macros, which cannot be static.
  target=$(rustc --print host-tuple)
  RUSTFLAGS="${RUSTFLAGS:-} -C target-feature=+crt-static" \
    cargo build --locked --release --target "$target" "${@/#/--package=}"
  built=$(cargo metadata --locked --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')/$target/release
fi

# Mozilla's set where it is installed on its own, so that the build machine's private authorities stay out.
roots() {
  local files=(/usr/share/ca-certificates/mozilla/*.crt)
  [ ${#files[@]} -gt 0 ] || files=(/etc/ssl/certs/ca-certificates.cr[t] /etc/pki/tls/certs/ca-bundle.cr[t])
  [ ${#files[@]} -gt 0 ] || { echo "$0: no CA certificates found; install ca-certificates" >&2; return 1; }
  awk 1 "${files[@]}"
}

# Every linked crate with its licence, and each distinct licence text once.
notices() {
  local name version licence file sum crates
  local -A printed
  echo "This program is linked statically with the GNU C Library (LGPL-2.1-or-later), the Rust standard library"
  echo "(MIT OR Apache-2.0) and these crates."
  crates=$(cargo tree --locked --package "$1" --edges normal,no-proc-macro --prefix none --format '{p} {l}')
  # Only a build script needs lua-src, but what it compiles is linked.
  crates+=$'\n'$(cargo tree --locked --package "$1" --edges normal,build --prefix none --format '{p} {l}' | sed -n '/^lua-src /p')
  sed '/^$/d; / (\//d; s/ (\*)$//' <<<"$crates" | sort -u | while read -r name version licence; do
    printf '\n=== %s %s: %s\n' "$name" "$version" "$licence"
    for file in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}"/{,mimalloc/}{LICEN,COPYING,NOTICE}*; do
      [ -f "$file" ] || continue
      sum=$(cksum <"$file")
      if [ -n "${printed[$sum]:-}" ]; then echo "${file##*/}: as for ${printed[$sum]}"; else cat "$file"; fi
      printed[$sum]=${printed[$sum]:-$name}
    done
  done
}

for binary; do
  root=$out/$binary
  rm -rf "$root"
  mkdir -p "$root/etc/ssl/certs" "$root/licenses"
  cp "$built/$binary" "$root/"
  cp LICENSE "$root/licenses/"
  notices "$binary" >"$root/licenses/THIRD-PARTY"
  roots >"$root/etc/ssl/certs/ca-certificates.crt"
  # A static glibc has these two back ends built in, and would try to load any other.
  echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
  # One fixed name, since an entry point cannot hold a build argument.
  ln -s "$binary" "$root/controller"
  chmod -R u=rwX,go=rX "$root"
done
