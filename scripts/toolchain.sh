# The other scripts source this file. It installs what a preset needs from the distribution, and configures the preset.
# A GPU vendor's toolkit is never installed. If one is missing, this says so and stops.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"
PATH=$PATH:/usr/local/cuda/bin:/opt/rocm/bin

die() {
  echo "perch: $*" >&2
  exit 1
}

has_header() { echo "#include <$1>" | c++ -x c++ -std=c++20 -M - >/dev/null 2>&1; }
has_package() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }
has_nvidia_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU'; }
has_amd_gpu() { grep -qs '^simd_count [1-9]' /sys/class/kfd/kfd/topology/nodes/*/properties; }
has_rocm() { [[ -d ${ROCM_PATH:-/opt/rocm}/lib/cmake/hip-lang ]]; }
is_debian_12() { grep -qs '^VERSION_CODENAME=bookworm' /etc/os-release; }

apt_get() {
  command -v apt-get >/dev/null || die "this needs apt-get $*; install the same with your own package manager"
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq "$@"
}

install_options=()

# Installs the missing packages. Each argument is PACKAGE, PACKAGE:command or PACKAGE:some/header.h. The second part
# detects a copy that was installed in another way.
need() {
  local item probe missing=()
  for item; do
    probe=${item#*:}
    if has_package "${item%%:*}"; then continue; fi
    if [[ $probe != "$item" ]] && { command -v "$probe" >/dev/null || has_header "$probe"; }; then continue; fi
    missing+=("${item%%:*}")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "perch: installing ${missing[*]}"
  [[ -n ${has_updated_apt:-} ]] || apt_get update
  has_updated_apt=true
  apt_get install -y "${install_options[@]}" "${missing[@]}" >/dev/null
}

# unpack_from_debian RELEASE FOLDER PACKAGE...
# Unpacks packages of a later release, fetched through a private apt state that leaves the system's sources alone.
unpack_from_debian() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work"/{lists/partial,cache/archives/partial,none}
  cd "$work"
  mirror_of() { apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p; }
  [[ -n $(mirror_of) ]] || apt_get update
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(mirror_of) $1 main" >sources.list
  apt=(apt-get -qq -o APT::Sandbox::User="$(id -un)" -o Dir::Etc::SourceList="$work/sources.list"
    -o Dir::Etc::SourceParts="$work/none" -o Dir::State::Lists="$work/lists" -o Dir::State::status=/dev/null
    -o Dir::Cache="$work/cache")
  "${apt[@]}" update
  "${apt[@]}" download "${@:3}"
  for package in ./*.deb; do dpkg -x "$package" "$2"; done
)

# Debian 12's own HIP, 5.2, knows neither gfx942 nor gfx1100. This lays out a ROCm root with the headers and device
# libraries of Debian 13. What it builds links against the 5.2 runtime, so it only checks the build and must not be shipped.
hip_root=$root/build/hip-root
# Without -isystem, clang silently takes the system's older headers.
hip_root_flags=(-isystem "$hip_root/include" --rocm-device-lib-path="$hip_root/amdgcn/bitcode")
lay_out_hip_root() (
  [[ ! -f $hip_root/lib/cmake/hip/hip-config.cmake ]] || return 0
  is_debian_12 || die "ROCm 6 or 7 was not found in ${ROCM_PATH:-/opt/rocm}; install it, or set ROCM_PATH"
  echo "perch: fetching HIP's headers from Debian 13 into build/hip-root"
  tree=$(mktemp -d)
  trap 'rm -rf "$tree"' EXIT
  unpack_from_debian trixie "$tree" libamdhip64-dev rocm-device-libs-17
  mkdir -p "$hip_root"/{amdgcn,lib/cmake/{hip,hip-lang}}
  cp -r "$tree/usr/include" "$hip_root"
  cp -r "$tree/usr/lib/llvm-17/lib/clang/17/amdgcn/bitcode" "$hip_root/amdgcn"
  cp "$root/cmake/debian-hip/hip-lang-config.cmake" "$hip_root/lib/cmake/hip-lang"
  cp "$root/cmake/debian-hip/hip-config.cmake" "$hip_root/lib/cmake/hip"
)

need_nvcc() {
  command -v nvcc >/dev/null || die "nvcc was not found; install the CUDA toolkit, 12.8 or later, and put it on PATH"
}

need_for_suite() { need g++:c++ libgtest-dev:gtest/gtest.h nlohmann-json3-dev:nlohmann/json.hpp; }

# need_for_tests PRESET
need_for_tests() {
  need_for_suite
  case $1 in
    kokkos) need git:git jq:jq patch:patch libxml2-utils:xmllint libopenmpi-dev:mpicxx openmpi-bin:mpirun ;;
    cuda | hip-nvidia) need_nvcc && need libbenchmark-dev:benchmark/benchmark.h ;;
  esac
}

need_for_lint() { need clang-format-22 clang-tidy-22 doxygen:doxygen jq:jq; }

# need_for_build PRESET
need_for_build() {
  case $1 in
    cuda | hip-nvidia) need_nvcc ;;
    hip | kokkos | kokkos-asan | kokkos-tsan) ;;
    *) die "there is no preset '$1'; use cuda, hip, hip-nvidia, kokkos, kokkos-asan or kokkos-tsan" ;;
  esac
  need g++:c++ cmake:cmake ninja-build:ninja
  need libcli11-dev:CLI/CLI.hpp libfmt-dev:fmt/core.h libpng-dev:png.h

  if [[ $1 == kokkos* ]]; then
    need libboost-context-dev
    [[ -n ${Kokkos_ROOT:-} ]] || has_package libkokkos-dev || need libtrilinos-kokkos-dev
  elif [[ $1 == hip* ]] && ! has_rocm; then
    lay_out_hip_root
    [[ $1 != hip ]] || need clang-19 lld-19 llvm-19 clang-tools-19 libamdhip64-dev
  fi
}

# Compilers run about a tenth faster when malloc uses transparent huge pages. Tests must not get this setting, because
# some of them measure resident memory.
huge_pages=GLIBC_TUNABLES=glibc.malloc.hugetlb=1

# Makes the builds that are configured from here on compile through ccache. Depend mode saves a run of the preprocessor
# on each miss, and the base directory lets build directories share objects.
use_ccache() {
  need ccache:ccache
  export CMAKE_{CXX,CUDA,HIP}_COMPILER_LAUNCHER="env;$huge_pages;ccache" CCACHE_DEPEND=1 CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
}

# configure PRESET [CMAKE-OPTION...]
configure() {
  local preset=$1 options=()
  shift
  need_for_build "$preset"
  if [[ $preset == hip ]] && ! has_rocm; then
    options=(-DCMAKE_HIP_COMPILER="$(command -v clang++-19)" -DCMAKE_HIP_COMPILER_ROCM_ROOT="$hip_root"
      -DCMAKE_HIP_FLAGS="${hip_root_flags[*]}")
  elif [[ $preset == hip-nvidia ]] && ! has_rocm; then
    options=(-DPERCH_HIP_INCLUDE_DIR="$hip_root/include")
  fi
  cmake --preset "$preset" --log-level=WARNING "${options[@]}" "$@" >/dev/null
}

# Prints the preset that this machine can run, and says why if a GPU goes unused.
best_preset() {
  if has_nvidia_gpu; then
    command -v nvcc >/dev/null && echo cuda && return
    echo "perch: there is an NVIDIA GPU, but no nvcc; install the CUDA toolkit to use it" >&2
  elif has_amd_gpu; then
    has_rocm && echo hip && return
    echo "perch: there is an AMD GPU, but no ROCm in ${ROCM_PATH:-/opt/rocm}; install ROCm 6 or 7 to use it" >&2
  fi
  echo kokkos
}
