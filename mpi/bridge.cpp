// Bridge: hands everything to its Embassy.
#include "core/raise.hpp"
#include "mpi/embassy.hpp"
#include "perch/mpi.hpp"

namespace perch::mpi {

Bridge::Bridge(const Device& device, MPI_Comm communicator, const BridgeOptions& options)
    : embassy_(std::make_unique<detail::Embassy>(detail::Access::runtime(device), communicator, options)) {}
Bridge::Bridge(Bridge&& other) noexcept = default;
Bridge& Bridge::operator=(Bridge&& other) noexcept = default;
Bridge::~Bridge() = default;

detail::Embassy& Bridge::embassy() const {
  if (!embassy_) detail::raise(Status::InvalidState, "this Bridge was moved from");
  return *embassy_;
}

int Bridge::rank() const { return embassy().rank(); }
int Bridge::size() const { return embassy().size(); }

detail::Name Bridge::resolve(int rank, std::string_view kernel, const detail::Freight& freight) const {
  return embassy().resolve(rank, kernel, freight);
}

detail::Name Bridge::connect(std::string_view from, int rank, std::string_view to,
                             const detail::Freight& freight, const Router::Pairs& pairs) const {
  return embassy().route(from, rank, to, freight, pairs);
}

void Bridge::remove_route(std::string_view from, int rank, std::string_view to) const {
  embassy().remove_route(from, rank, to);
}
void Bridge::wait_idle(std::optional<Timeout> timeout) const {
  embassy().wait_idle(detail::Wait::of(timeout));
}
void Bridge::shutdown(std::optional<Timeout> timeout) const { embassy().shutdown(detail::Wait::of(timeout)); }

}  // namespace perch::mpi
