// Makes the Entry through which the library launches a kernel that was instantiated from a user's type.
#pragma once

#include <type_traits>

#include "perch/backend/primitives.hpp"
#include "perch/detail/abi/entry.hpp"
#include "perch/detail/meta/slips.hpp"
#include "perch/detail/meta/type_name.hpp"

namespace perch::detail {

namespace wire {
struct KernelParams;
template <class List>
struct ChannelRegion;
}  // namespace wire

// A file whose kernels have no channels need not include their formats.
template <class User>
constexpr std::size_t channel_bytes_of() {
  if constexpr (HasChannels<User>)
    return wire::ChannelRegion<ChannelsOf<User>>::bytes;
  else
    return 0;
}

// Each module needs an Entry of its own. With default visibility the dynamic linker would merge those of
// types that have the same name, even across RTLD_LOCAL. The attribute is on a class, because nvcc warns
// about one on a function that has internal linkage.
template <class Kernel, class User>
struct [[gnu::visibility("hidden")]] ModuleEntry {
  static Entry& get() {
    SlipCheck<User>::run();
    static Entry entry{reinterpret_cast<void (*)()>(&backend::perch_kernel<Kernel>),
                       sizeof(typename Kernel::Argument), Kernel::max_block_size, type_name<User>(),
                       channel_bytes_of<User>()};
    if constexpr (std::is_same_v<typename Kernel::Argument, wire::KernelParams>) {
      static const UnloadNotice notice(entry);
    }
    return entry;
  }
};

// The base of every kind of kernel. `Kernel` derives from it and adds `run`, and `User` is the user's type.
template <class Kernel, class User, class KernelArgument>
struct EntryOf {  // NOLINT(bugprone-crtp-constructor-accessibility): it has only static members.
  using Argument = KernelArgument;
  static constexpr unsigned max_block_size = launch_bound_of<User>();
  // The compiler leaves registers for this many blocks on a multiprocessor. Zero lets it choose.
  static constexpr unsigned min_blocks = greatest(min_blocks_of<User>(), 1U);

  static Entry& get() { return ModuleEntry<Kernel, User>::get(); }
};

}  // namespace perch::detail
