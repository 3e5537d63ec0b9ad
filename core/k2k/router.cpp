// Router: checks an address's types, and hands the rest to the device's Exchange.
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

Name resolve(const Device& device, std::string_view kernel, const Freight& freight) {
  return Access::runtime(device).exchange().resolve(kernel, freight);
}

}  // namespace perch::detail

namespace perch {

void Router::connect(std::string_view from, std::string_view to, const Pairs& pairs) const {
  detail::Access::runtime(device_).exchange().route(from, to, pairs);
}

void Router::remove_route(std::string_view from, std::string_view to) const {
  detail::Access::runtime(device_).exchange().remove_route(from, to);
}

void Router::wait_idle(const std::vector<std::string>& kernels, std::optional<Timeout> timeout) const {
  detail::Access::runtime(device_).exchange().wait_idle(
      kernels, timeout ? detail::Wait::up_to(*timeout) : detail::Wait::untimed());
}

}  // namespace perch
