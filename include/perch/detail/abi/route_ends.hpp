// Checks at compile time that kernels can be the ends of a route, and erases the types of their handles.
#pragma once

#include "perch/detail/abi/routing.hpp"
#include "perch/kernel.hpp"

namespace perch::detail {

// The handle of any kernel that has K2K converts to this.
struct K2kHandle {
  template <class Handler>
  K2kHandle(const Kernel<Handler>& kernel)  // NOLINT(google-explicit-constructor)
      : ref{.instance = &kernel.instance()} {
    static_assert(HandlerTraits<Handler>::has_k2k,
                  "perch: this kernel has no K2K; give its handler perch::MaxSends, which may be 0");
  }

  KernelRef ref;
};

template <class Handler>
[[nodiscard]] KernelRef sender_ref(const Kernel<Handler>& kernel) {
  static_assert(!HandlerTraits<Handler>::has_k2k || HandlerTraits<Handler>::max_sends > 0,
                "perch: this kernel never sends, so it can neither start a route nor publish");
  return K2kHandle(kernel).ref;
}

template <class Message, class Reply, class Handler>
[[nodiscard]] KernelRef receiver_ref(const Kernel<Handler>& kernel) {
  using Traits = HandlerTraits<Handler>;
  constexpr std::uint32_t type = Traits::template find<Message>();
  static_assert(type < Traits::count, "perch: the receiving kernel does not accept this type of message");
  if constexpr (type < Traits::count) {
    static_assert(std::is_void_v<Reply> || std::same_as<Reply, typename Traits::template Reply<type>>,
                  "perch: the receiving kernel replies to this message with another type");
  }
  return K2kHandle(kernel).ref;
}

}  // namespace perch::detail
