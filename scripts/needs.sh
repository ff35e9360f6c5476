# Sourced by the other scripts, to find or install the programs that they need.

missing=()
services=()

# need PROGRAM PACKAGE [SERVICE]: notes the Debian package if the program is absent.
need() {
  # Debian keeps the servers' programs off the PATH.
  command -v "$1" >/dev/null || [ -x "/usr/sbin/$1" ] || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null || {
    missing+=("$2")
    services+=("${@:3}")
  }
}

install_needs() {
  command -v cargo >/dev/null || { echo "Install Rust first: https://rustup.rs" >&2; exit 1; }
  [ ${#missing[@]} -gt 0 ] || return 0
  command -v apt-get >/dev/null || { echo "Install these first: ${missing[*]}" >&2; exit 1; }
  echo "Installing ${missing[*]}" >&2
  local as_root=()
  [ "$(id -u)" -eq 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
  # Debian starts a server when it is installed, and nobody has asked for these to listen.
  if [ ${#services[@]} -gt 0 ] && [ -d /run/systemd/system ]; then
    "${as_root[@]}" systemctl disable --now "${services[@]}"
  fi
  missing=()
  services=()
}
