// Describes a handler type and its message types to the library, which is compiled without knowing them.
#pragma once

#include <span>
#include <typeinfo>

#include "perch/detail/abi/call_handle.hpp"
#include "perch/detail/abi/clock.hpp"
#include "perch/detail/abi/entry.hpp"
#include "perch/handler.hpp"

namespace perch::detail {

// The size of a message or reply type.
struct TypeInfo {
  std::uint32_t bytes = 0;  // For a span this is the size of one element, and for void it is zero.
  bool is_span = false;

  // Whether every value of the type fits in `limit` bytes.
  [[nodiscard]] constexpr bool fits(std::uint32_t limit) const { return !is_span && bytes <= limit; }
};

// One overload of a handler.
struct Signature {
  TypeInfo message, reply;
};

// Identifies a type at run time. A module with hidden symbols has its own copy of this object, so
// core/k2k/message_types.hpp says how two are compared.
struct TypeId {
  std::string_view name;
  const std::type_info* rtti = nullptr;  // This is null without RTTI, and for a type of another rank.
};

struct TypeIds {
  const TypeId* message;
  const TypeId* reply;
};

struct KernelDescriptor {
  Entry* entry;
  std::span<const Signature> signatures;  // This and `type_ids` are in the order of the handler's Accepts.
  Scope scope;
  std::size_t state_bytes;
  std::span<const TypeIds> type_ids{};
  bool has_k2k = false;
  std::uint32_t max_sends = 0;
  std::uint32_t entry_bytes = 0;  // The size of a work queue's entry, or zero without the scheduler.
  std::uint32_t max_spawns = 0;
  bool tracks_spawn_status = false;  // Whether Perch can tell that the handler has read a refusal.
  std::span<const wire::CallShape> call_shapes{};  // This is empty if the handler accepts no ServerCall.
  LaunchClockProbe clock_probe = nullptr;          // This is null unless the kernel is traced.
  WorkOrder work_order = WorkOrder::NewestFirst;
  bool has_joins = false, has_jobs = false;
  std::span<const std::uint32_t> payload_bytes{};  // For each type, the size of an item's payload, or zero.
};

}  // namespace perch::detail
