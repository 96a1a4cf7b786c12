# shellcheck shell=bash
# Shared by abi/record and abi/compare. Both run from the top of the tree, with $BUILD set.

# Each shared library of the build, as a path below it.
libraries() { (cd "$BUILD" && find src -maxdepth 3 -name 'lib*.so' | sort); }

dump_file() { echo "abi/$(basename "$1" .so).abi"; }

# Compilers describe the same types differently, so the dumps hold for one of them: Debian 12's.
can_be_dumped() {
  [[ $(readelf -h -p .comment "$1") =~ X86-64.*GCC:\ \([^\)]*\)\ 12\. && $(readelf -p .comment "$1") != *clang* ]] ||
    { echo 'the dumps are for GCC 12 on x86-64'; return 1; }
  [[ $(readelf -S "$1") == *.debug_info* ]] || { echo 'the build has no debug information'; return 1; }
}

# Names of source files are left out: they change with the folder and with unity builds. So are
# the fields of glibc's locks, which its updates rearrange.
dump() {
  abidw --exported-interfaces-only --drop-undefined-syms --headers-dir include --drop-private-types \
    --type-id-style hash \
    --no-corpus-path --no-comp-dir-path --no-elf-needed --no-parameter-names --no-show-locs "$1" |
    sed '/<class-decl name=.__pthread_.*[^/]>$/,/<\/class-decl>/{/data-member\|var-decl/d}' |
    awk -v q="'" '/<abi-instr / {sub("path=" q "[^" q "]*" q, "path=" q "unit-" ++units q)} 1'
}
