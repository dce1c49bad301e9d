. "$BINDINGS/common.sh"
if is_tarball; then skipped "it finds the library through conda's activation, which a tarball lacks"; exit; fi
activate

if ! has_c_headers; then
  skipped "cgo needs the C headers, which this package does not have"
  exit
fi
LD_LIBRARY_PATH="$HOME/driver" CGO_ENABLED=1 GOTOOLCHAIN=local GOFLAGS=-buildvcs=false go build -o example "$BINDINGS/go/main.go"
[[ $TF_VERSION == "$(run_on_cpu ./example)"* ]] || failed "the program does not run on this libtensorflow"
ok "cgo links -ltensorflow, and the program runs with an empty environment"
