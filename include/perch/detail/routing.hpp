// The untyped operations behind Router, Topic and Subscription. core/k2k/ implements them.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "perch/address.hpp"
#include "perch/detail/channel.hpp"

namespace perch {
class Device;
}

namespace perch::detail {

class Listener;
class TopicState;

// What an address carries.
struct Freight {
  Tags tags{};
  Shape shape{}, reply{};

  template <class Message, class Reply>
  static constexpr Freight of() {
    static_assert(!is_writable_run<Message>, "perch: send a run as std::span<const T>");
    return {{&type_tag<Message>, &type_tag<Reply>}, Cargo<Message>::shape, Cargo<Reply>::shape};
  }
};

// Each of these throws if its object is null, as it is in a handle that was moved from.
[[nodiscard]] std::shared_ptr<TopicState> make_topic(const Device& device, const Freight& freight);
[[nodiscard]] Name name_of(TopicState* topic);
void add_publisher(TopicState* topic, std::string_view kernel);
void subscribe(TopicState* topic, std::string_view kernel, std::optional<std::size_t> block);
void unsubscribe(TopicState* topic, std::string_view kernel);
[[nodiscard]] std::shared_ptr<Listener> subscribe_host(TopicState* topic, std::size_t capacity,
                                                       std::size_t max_run_bytes);
[[nodiscard]] Status listen(Listener* listener, FunctionRef<void(std::span<const std::byte>)> keep,
                            Wait wait);

}  // namespace perch::detail
