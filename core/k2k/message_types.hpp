// Matches the types of an address against those that a kernel accepts. These are pure functions.
#pragma once

#include <algorithm>

#include "core/support/error.hpp"
#include "perch/detail/abi/routing.hpp"

namespace perch::detail {

enum class TypeOrigin : std::uint8_t { ThisProcess, AnyProcess };

// Whether another source file can have a different type of the same name: the type, or one of its template
// arguments, is unnamed, or is declared in an unnamed namespace or in a function.
[[nodiscard]] inline bool is_local_type(const TypeId& type) {
  return std::ranges::any_of(
      std::array{"{anonymous}", ")::", " const::", "<unnamed ", "(unnamed ", "<lambda", "(lambda "},
      [&](std::string_view part) { return type.name.find(part) != std::string_view::npos; });
}

// A module with hidden symbols has its own TypeIds, so types are compared by name, except for local ones. The
// mangled name is preferred, because every compiler spells it alike. Another rank has only the plain name.
[[nodiscard]] inline bool is_same_type(const TypeId& ours, const TypeId& theirs, TypeOrigin origin) {
  if (&ours == &theirs) return true;
  if (origin == TypeOrigin::AnyProcess) return ours.name == theirs.name;
  if (is_local_type(ours) || is_local_type(theirs)) return false;
  if (ours.rtti == nullptr || theirs.rtti == nullptr) return ours.name == theirs.name;
  return std::string_view(ours.rtti->name()) == theirs.rtti->name();
}

inline void require_same_size(std::string_view kernel, const TypeId& type, TypeInfo ours, TypeInfo theirs) {
  if (ours.bytes == theirs.bytes && ours.is_span == theirs.is_span) return;
  raise(Status::WrongType, "kernel '", kernel, "' knows ", type.name, " as ", ours.bytes,
        " bytes, but the sender as ", theirs.bytes, "; build both from one source");
}

// A responder points to its device's memory, and a route carries every type that its receiver accepts.
inline void require_no_server_calls(std::string_view kernel, const KernelDescriptor& descriptor) {
  if (descriptor.call_shapes.empty()) return;
  raise(Status::Unsupported, "kernel '", kernel,
        "' accepts a ServerCall, so no kernel of another device or rank can have a route to it");
}

// Explains an error that would otherwise contradict itself.
[[nodiscard]] inline std::string_view note_if_same_name(const TypeId& ours, const TypeId& theirs) {
  return ours.name == theirs.name ? " (another type of that name, which is local to its source file)" : "";
}

// Returns the kernel's number for a message type. Throws unless another kernel can send it that message, and
// get that reply.
[[nodiscard]] inline std::uint8_t accepted_type(std::string_view kernel, const KernelDescriptor& descriptor,
                                                const MessageType& wanted,
                                                TypeOrigin origin = TypeOrigin::ThisProcess) {
  const TypeId& message = *wanted.type_ids.message;
  const auto found = std::ranges::find_if(
      descriptor.type_ids, [&](TypeIds each) { return is_same_type(*each.message, message, origin); });
  if (found == descriptor.type_ids.end()) {
    std::string accepted;
    for (const TypeIds each : descriptor.type_ids)
      accepted +=
          concat(accepted.empty() ? "" : ", ", each.message->name, note_if_same_name(*each.message, message));
    raise(Status::WrongType, "kernel '", kernel, "' does not accept ", message.name, "; it accepts ",
          accepted);
  }
  const auto type = static_cast<std::uint8_t>(found - descriptor.type_ids.begin());
  const Signature signature = descriptor.signatures[type];
  require_same_size(kernel, message, signature.message, wanted.message);
  if (const TypeId& reply = *wanted.type_ids.reply; wanted.reply.bytes > 0) {
    if (!is_same_type(*found->reply, reply, origin)) {
      raise(Status::WrongType, "kernel '", kernel, "' replies to ", message.name, " with ",
            found->reply->name, note_if_same_name(*found->reply, reply), ", not with ", reply.name);
    }
    require_same_size(kernel, reply, signature.reply, wanted.reply);
  }
  return type;
}

}  // namespace perch::detail
