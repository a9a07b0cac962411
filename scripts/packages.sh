# shellcheck shell=bash
# The Debian 12 packages that each task needs, and how missing ones are installed. For sourcing.

# shellcheck disable=SC2034
{
  build_packages=(g++ cmake ninja-build pkg-config ccache libboost1.81-dev libssh-dev libcxxopts-dev nlohmann-json3-dev
    libyaml-cpp-dev libopenmpi-dev openmpi-bin libpmix-dev libeigen3-dev python3-dev
    libssl-dev zlib1g-dev catch2 python3 dataset-fashion-mnist)
  wheel_packages=(cmake ninja-build pkg-config ccache libopenmpi-dev libpmix-dev python3-venv)
  debian_packages=(dpkg-dev file)
  test_packages=(git make python3-pytest elfutils gdb mpich libmpich-dev python3-mpi4py python3-torch
    "${debian_packages[@]}" bash-completion zsh man-db chromium chromium-driver python3-selenium
    fonts-dejavu-core)
  test_host_packages=(openssh-server openssh-client iproute2 nftables tcsh fish slurmctld slurmd slurm-client
    krb5-kdc krb5-admin-server krb5-user)
  horovod_packages=(libtorch-dev pybind11-dev python3-dev python3-torchvision python3-venv python3-wheel)
  fuzz_packages=(clang libclang-rt-dev)
  lint_packages=(git clang-format clang-tidy shellcheck python3-venv)
}

# Debian has promtool only in the package of the server, which installing would start. So that is just unpacked.
fetch_promtool() {
  [[ -x $1/usr/bin/promtool ]] || command -v promtool >/dev/null || ! command -v dpkg-deb >/dev/null && return
  mkdir -p "$1"
  (cd "$1" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus && dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb)
}

install_missing() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. You need the likes of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! command -v sudo >/dev/null; then
      echo "Packages are missing, and so is sudo. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
  fi
  echo "Installing${as_root[*]:+ through sudo}: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}
