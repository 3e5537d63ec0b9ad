// Turns a user's type into a kernel that the backend can launch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "perch/backend/entry.hpp"
#include "perch/detail/entry.hpp"
#include "perch/detail/type_name.hpp"
#include "perch/device/actor_loop.hpp"
#include "perch/device/launch_entries.hpp"

namespace perch::detail {

// The compiler keeps a kernel within the registers that a block of this size can have. By default any block
// size works; a type that declares a smaller `max_block_size` gets more registers for each thread.
template <class T>
constexpr unsigned max_block_size_of() {
  if constexpr (requires { T::max_block_size; }) {
    static_assert(T::max_block_size >= 1 && T::max_block_size <= 1024, "perch: max_block_size is 1 to 1024");
    return T::max_block_size;
  } else {
    return 1024;
  }
}

// What every kind of kernel has. `Kernel` adds `run`, and `Named` is the user's type.
template <class Kernel, class Named, class KernelArgument>
struct EntryOf {  // NOLINT(bugprone-crtp-constructor-accessibility): it has only static members.
  using Argument = KernelArgument;
  static constexpr unsigned max_block_size = max_block_size_of<Named>();

  static Entry& get() {
    static Entry entry{backend::entry_point<Kernel>(), sizeof(Argument), max_block_size, type_name<Named>()};
    return entry;
  }
};

template <class Body, class Context>
concept Runs = requires(const Body& body, Context& context) { body(context); };

template <class Body>
struct FoldedEntry : EntryOf<FoldedEntry<Body>, Body, Argument<Body, Fold>> {
  PERCH_DEVICE static void run(const detail::Argument<Body, Fold>& argument) {
    run_folded(argument.body, argument.terms);
  }
};

template <class Body>
struct PlainEntry : EntryOf<PlainEntry<Body>, Body, Argument<Body, Plan>> {
  static_assert(Runs<Body, LaunchContext> || Runs<Body, GridContext>,
                "perch: a kernel needs `PERCH_DEVICE void operator()(perch::LaunchContext&) const`");
  static_assert(Runs<Body, LaunchContext> || !Runs<Body, GridContext>,
                "perch: a kernel that takes a GridContext needs launch_cooperative");

  PERCH_DEVICE static void run(const detail::Argument<Body, Plan>& argument) {
    run_plain(argument.body, argument.terms);
  }

  // For a grid that the device cannot start whole. Where it can start any, the kernel is compiled only once.
  static Entry* fallback() {
    if constexpr (backend::limits_threads_per_dim)
      return &FoldedEntry<Body>::get();
    else
      return nullptr;
  }
};

template <class Body>
struct CooperativeEntry : EntryOf<CooperativeEntry<Body>, Body, Argument<Body, Gathering>> {
  static_assert(
      Runs<Body, GridContext>,
      "perch: a cooperative kernel needs `PERCH_DEVICE void operator()(perch::GridContext&) const`");

  PERCH_DEVICE static void run(const detail::Argument<Body, Gathering>& argument) {
    run_cooperative(argument.body, argument.terms);
  }
};

template <class Handler>
struct ActorEntry : EntryOf<ActorEntry<Handler>, Handler, wire::Term> {
  PERCH_DEVICE static void run(const wire::Term& term) { ActorLoop<Handler>::run(term); }
};

}  // namespace perch::detail
