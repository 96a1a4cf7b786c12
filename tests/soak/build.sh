# shellcheck shell=bash

# build FOLDER MESON_OPTION...: configures it once, and builds $targets there, or everything.
build() {
  local said
  if [ ! -e "$1/build.ninja" ]; then
    said=$(meson setup -Dtests=true -Dunity=on -Dunity_size=16 "${@:2}" "$1") || { echo "$said" >&2; return 1; }
  fi
  # shellcheck disable=SC2086  # it holds several
  ninja --quiet -C "$1" -j "$(nproc)" ${targets:-} >&2
}
