// The checking mode, which tells ThreadSanitizer only of the order that a GPU's memory model guarantees.
//
// To ThreadSanitizer a block is one thread, because its fibers share an OS thread. In this mode the real
// atomic operations are relaxed, and the order that a kernel asks for is reported through annotations:
//  1. A word has two of ThreadSanitizer's synchronisation objects. The one at its own address has
//     system scope, and the host's std::atomic_ref uses it too. The other is for the blocks of one device.
//     An operation uses those that its scope covers, so a scope that is too narrow orders nothing.
//  2. ThreadSanitizer has no fences, so a block has idle fibers that serve as vector clocks. A release fence
//     copies the block's clock to one, which each later store releases. Each load acquires into another,
//     which a later acquire fence copies to the block. Each scope has such a pair.
//  3. An atomic of block scope is a plain access, so it races with other blocks.
// These approximations only add order. docs/checking.md lists what is missed, and the two false reports.
#pragma once

#include <string_view>

#include "core/support/noncopyable.hpp"

namespace perch::detail::reference {

// The calling OS thread is about to run a block of this kernel.
void begin_checked_block(int device, std::string_view kernel);

// While one exists in the checking mode, the calling thread's use of mutexes and atomics orders nothing. The
// simulator holds one wherever a block locks something that a GPU does not have.
class UnorderedSection : Noncopyable {
 public:
  UnorderedSection();
  ~UnorderedSection();
};

}  // namespace perch::detail::reference
