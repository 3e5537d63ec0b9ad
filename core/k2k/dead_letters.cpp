// What was sent to a kernel that has ended, and never handled.
#include <iostream>
#include <vector>

#include "core/actor.hpp"
#include "core/k2k/exchange.hpp"
#include "core/runtime.hpp"

namespace perch::detail {
namespace {

void tell_unanswered(Runtime& runtime, wire::Errand errand) {
  constexpr wire::Outcome outcome = wire::Outcome::refusal(Status::Terminated);
  auto* const place =
      reinterpret_cast<std::uint64_t*>(errand.address());  // NOLINT(performance-no-int-to-ptr)
  if (errand.is_on_host()) {
    for (std::size_t at = 0; at < errand.length(); ++at)
      std::atomic_ref(place[at]).store(wire::tagged(at == 0 ? outcome.bits : 0, errand.tag()));
  } else {
    std::vector<WordPair> packet;
    for (std::uint32_t at = 0; at < errand.length(); ++at)
      packet.push_back(wire::answer_duo(errand, outcome, at, {}));
    runtime.copy_now(std::as_bytes(std::span(packet)), reinterpret_cast<std::byte*>(place));
  }
}

// Their rings cannot be read, so all that is known is how many the senders had reported.
void report_lost(const Actor& actor, const Bundles& bundles) {
  std::uint64_t count = 0;
  for (const auto& bundle : bundles) {
    for (const Link& link : bundle->links) count += link.letters();
  }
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
  Lock lock(mutex_);
  const Bundles bundles(station.inbound().begin(), station.inbound().end());
  lock.unlock();
  if (runtime_.keeper().has_lost_device()) {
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
  for (const wire::Errand errand : owed) tell_unanswered(runtime_, errand);
}

}  // namespace perch::detail
