// What was sent to a kernel that has ended, and never handled.
#include <iostream>
#include <vector>

#include "core/actor.hpp"
#include "core/k2k/exchange.hpp"
#include "core/runtime.hpp"

namespace perch::detail {
namespace {

void tell_unanswered(Runtime& runtime, wire::Errand errand) {
  const std::vector<std::uint64_t> words = no_answer(errand);
  if (errand.is_far()) return write_answer(errand, words);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  runtime.copy_now(std::as_bytes(std::span(words)), reinterpret_cast<std::byte*>(errand.address()));
}

// Their rings cannot be read, so all that is known is how many the senders had reported.
void report_lost(const Actor& actor, const Bundles& bundles) {
  std::uint64_t count = 0;
  for (const auto& bundle : bundles) count += bundle->letters();
  if (count == 0) return;
  std::cerr << "perch: kernel '" << actor.name() << "' lost its device, and with it at least " << count
            << " message(s) from kernels, which are in doubt\n";
}

// Adds those who wait for an answer to `owed`.
void visit_link(const Actor& actor, const Bundle& bundle, const Link& link,
                FunctionRef<void(const Leftover&)> visit, std::vector<wire::Errand>& owed) {
  const auto hand = [&](const Envelope& letter) {
    const std::uint32_t type = letter.label.type();
    if (type == wire::Label::lost) return;
    visit({letter.message(actor.blueprint().signatures[type].message), type, link.blocks.to, false,
           bundle.sender});
    if (letter.errand.is_owed()) owed.push_back(letter.errand);
  };
  std::vector<std::byte> ring(bundle.shape.bytes());
  actor.runtime().copy_now({link.ring, ring.size()}, ring.data());
  // Only answers can be missing.
  for (std::uint32_t position = *link.handled; position != *link.sent; ++position)
    read_letter(ring.data(), bundle.shape, position, hand);
}

}  // namespace

void Exchange::hand_back(Station& station, FunctionRef<void(const Leftover&)> visit) {
  Runtime& runtime = station.runtime();
  const std::shared_lock errands_stay(moving_answers_);
  Lock lock(mutex_);
  const Bundles bundles(station.inbound().begin(), station.inbound().end());
  const bool is_lost = runtime.keeper().has_lost_device();
  if (is_lost) note_loss(station);
  lock.unlock();
  if (is_lost) {
    report_lost(station.actor(), bundles);
    return;
  }

  std::vector<wire::Errand> owed;
  for (const auto& bundle : bundles) {
    for (const Link& link : bundle->links) {
      if (link.has_letters()) visit_link(station.actor(), *bundle, link, visit, owed);
    }
  }
  // Last, so that nobody is told twice if `visit` throws and this is called again.
  for (const wire::Errand errand : owed) tell_unanswered(runtime, errand);
}

}  // namespace perch::detail
