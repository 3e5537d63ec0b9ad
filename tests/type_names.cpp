// Checks that the host and the device compiler agree about types, although nvcc rewrites the source for the
// host. MPI ranks match message types by name, and the host sizes memory by the traits. This test needs no
// device.
#include <iostream>
#include <perch/detail/meta/declarations.hpp>
#include <perch/detail/meta/type_name.hpp>
#include <perch/stream.hpp>

namespace outer {
struct Named {};
template <class T>
struct Box {};
namespace {
struct Hidden {};
}  // namespace
}  // namespace outer

namespace {

struct WithTraits {
  using Listed = perch::Channels<perch::Channel<float, 3>>;
  PERCH_TRAITS(perch::Scope::Grid, Listed{}, perch::MaxSends{2}, perch::NoSends<int>{});
};
static_assert(std::same_as<perch::detail::ChannelsOf<WithTraits>, WithTraits::Listed>);
static_assert(perch::detail::sends_of<WithTraits, int>() == 0);
static_assert(perch::detail::sends_of<WithTraits, long>() == 2);

struct WithBounds {
  PERCH_TRAITS(perch::MaxBlockSize{128}, perch::MinBlocksPerMultiprocessor{4});
};
static_assert(perch::detail::min_blocks_of<WithBounds>() == 4 &&
              perch::detail::min_blocks_of<WithTraits>() == 0);

template <class T>
bool is_called(std::string_view name) {
  const std::string_view found = perch::detail::type_name<T>();
  if (found != name) std::cerr << name << " is spelled " << found << '\n';
  return found == name;
}

// The host lays out a kernel's argument, and the device reads it. Each compiler makes these checks.
template <class Lambda>
void check_lambda(const Lambda& /*lambda*/) {
  using Argument = perch::detail::Argument<Lambda, perch::detail::LoopParams>;
  static_assert(perch::detail::check_loop_body<1, Lambda>() && !perch::detail::HasTraits<Lambda>);
  static_assert(alignof(Lambda) == 8 &&
                sizeof(Argument) == sizeof(Lambda) + sizeof(perch::detail::LoopParams));
  static_assert(sizeof(Lambda) == 24);
}
static_assert(!perch::detail::backend::has_placeholder<WithTraits>);

void check_lambdas(double* out, char small, double wide) {
  check_lambda([=] PERCH_DEVICE(std::uint64_t i) { out[i] = small + wide; });
}

}  // namespace

int main() {
  check_lambdas(nullptr, 0, 0);
  const bool are_right = is_called<float>("float") && is_called<outer::Named>("outer::Named") &&
                         is_called<outer::Hidden>("outer::{anonymous}::Hidden") &&
                         is_called<outer::Box<outer::Hidden>>("outer::Box<outer::{anonymous}::Hidden>");
  // NOLINTNEXTLINE(*-avoid-c-arrays): a bracket also ends the compiler's own text.
  return are_right && perch::detail::type_name<outer::Box<int[3]>>().ends_with("[3]>") ? 0 : 1;
}
