// For far.cpp: a place is an MPI rank.
#pragma once

#include <perch/mpi.hpp>

#include "k2k_support.hpp"

namespace conformance {

// It sleeps, where MPI's own would take a core from a rank that has work.
inline void barrier() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int is_over = 0; is_over == 0; std::this_thread::sleep_for(200us))
    MPI_Test(&request, &is_over, MPI_STATUS_IGNORE);
}

class Place : public perch::mpi::Bridge {
 public:
  static constexpr const char* noun = "rank";

  explicit Place(const perch::mpi::BridgeOptions& options = {}, MPI_Comm communicator = MPI_COMM_WORLD)
      : Bridge(perch::Device(), communicator, options) {}

  void meet() const { barrier(); }  // NOLINT(readability-convert-member-functions-to-static)
  void settle(std::initializer_list<std::string_view> /*kernels*/) const { wait_idle(ample); }

  const int index = rank(), count = size();
  const perch::Device device;
};

inline void at_every_place(const std::function<void(const Place&)>& body) { body(Place()); }

}  // namespace conformance
