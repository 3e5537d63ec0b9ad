// Checks at compile time that a user's object or lambda can be the body of an ordinary launch or a loop.
#pragma once

#include <type_traits>

#include "perch/backend/primitives.hpp"
#include "perch/copyable.hpp"
#include "perch/detail/abi/launch.hpp"

namespace perch::detail {

// A placeholder passes these checks, because the device compiler has made them on the lambda that it stands
// for.
template <class Body, class... Arguments>
concept RunsWith = backend::has_placeholder<Body> ||
                   requires(const Body& body, Arguments&... arguments) { body(arguments...); };

// Returns true, so that a class can make the checks in a static_assert.
// `Object` is what the kernel holds, which is the body and anything that goes with it.
template <class Body, class Object = Body>
constexpr bool check_body() {
  static_assert(backend::has_placeholder<Body> || is_bitwise_copyable<Body>,
                "perch: a kernel is copied to the device, so it must be trivially copyable, as must all that "
                "a lambda captures; capture a buffer's data() or span()");
  static_assert(sizeof(Object) <= max_body_bytes,
                "perch: a kernel object is at most 3,840 bytes; pass a pointer");
  static_assert(alignof(Object) <= max_argument_alignment,
                "perch: a kernel object is aligned to at most 128 bytes");
  return true;
}

}  // namespace perch::detail
