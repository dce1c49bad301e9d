. "$BINDINGS/common.sh"
if is_tarball; then skipped "it finds the library through conda's activation, which a tarball lacks"; exit; fi
activate

cp -r "$BINDINGS"/rust/{Cargo.toml,build.rs,src} .
LD_LIBRARY_PATH="$HOME/driver" CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER="$CC" \
  CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER="$CC" cargo build --offline
[[ $TF_VERSION == "$(run_on_cpu target/debug/example)"* ]] || failed "the program does not run on this libtensorflow"
ok "Cargo finds it through pkg-config, and the program runs with an empty environment"
