// Stands for a rank that was built from an older source.
#include <perch/mpi.hpp>

namespace conformance {
namespace {

struct Reading {
  double value;
};

}  // namespace

void ask_as_another_build(const perch::mpi::Bridge& bridge, int rank, std::string_view kernel) {
  static_cast<void>(bridge.address<Reading>(rank, kernel));
}

}  // namespace conformance
