// Router: checks an address's types, and hands the rest to the Exchange.
#include "perch/router.hpp"

#include <algorithm>
#include <string>

#include "core/actor.hpp"
#include "core/k2k/exchange.hpp"
#include "core/raise.hpp"
#include "core/runtime.hpp"

namespace perch::detail {

std::uint8_t type_for(const Actor& actor, const Freight& freight) {
  const Blueprint& blueprint = actor.blueprint();
  const auto found = std::ranges::find(blueprint.tags, freight.tags.message, &Tags::message);
  if (found == blueprint.tags.end()) {
    std::string accepted;
    for (const Tags& tags : blueprint.tags)
      accepted += concat(accepted.empty() ? "" : ", ", tags.message->name);
    raise(Status::WrongType, "kernel '", actor.name(), "' does not accept ", freight.tags.message->name,
          "; it accepts ", accepted);
  }
  const auto type = static_cast<std::size_t>(found - blueprint.tags.begin());
  if (freight.tags.reply != &type_tag<void> && freight.tags.reply != found->reply) {
    raise(Status::WrongType, "kernel '", actor.name(), "' answers ", freight.tags.message->name, " with ",
          found->reply->name, ", not with ", freight.tags.reply->name);
  }
  if (!blueprint.signatures[type].reply.fits(wire::max_packet_bytes)) {
    raise(Status::ReplyTooLarge, "kernel '", actor.name(), "' answers ", freight.tags.message->name, " with ",
          found->reply->name, ", but a message from a kernel must have a reply of at most ",
          wire::max_packet_bytes, " bytes, or none; send the result as a message instead");
  }
  return static_cast<std::uint8_t>(type);
}

}  // namespace perch::detail

namespace perch {
namespace {

detail::Locator locate(const KernelName& kernel, const Device& usual) {
  return {&detail::Access::runtime(kernel.device.value_or(usual)), kernel.name};
}

}  // namespace

detail::Name Router::resolve(const KernelName& kernel, const detail::Freight& freight) const {
  return detail::exchange().resolve(locate(kernel, device_), freight);
}

void Router::connect(const KernelName& from, const KernelName& to, const Pairs& pairs) const {
  detail::exchange().route(locate(from, device_), locate(to, device_), pairs);
}

void Router::remove_route(const KernelName& from, const KernelName& to) const {
  detail::exchange().remove_route(locate(from, device_), locate(to, device_));
}

void Router::wait_idle(const std::vector<KernelName>& kernels, std::optional<Timeout> timeout) const {
  std::vector<detail::Locator> group;
  for (const KernelName& kernel : kernels) group.push_back(locate(kernel, device_));
  detail::exchange().wait_idle(group, detail::Wait::of(timeout));
}

}  // namespace perch
