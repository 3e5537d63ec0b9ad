// Declares Router, Topic and Subscription, with which the host connects kernels for K2K messaging.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "perch/address.hpp"
#include "perch/detail/abi/route_ends.hpp"
#include "perch/device.hpp"
#include "perch/future.hpp"

namespace perch {

template <class Message>
class Topic;

/// The host's subscription to a topic, which lasts until it is destroyed. It is safe to share between
/// threads. While `inbox_capacity` messages of one publishing block lie unread, that block waits.
template <class Message>
class Subscription {
  using Owned = detail::Owned<Message>;

 public:
  ///@{
  /// Takes the next message. Each publishing block's come in order. A span arrives as a `std::vector`. The
  /// forms are those of `Port::receive`, but the plain one waits for ever, unless the device is lost.
  [[nodiscard]] Owned receive() const { return take(detail::Wait::up_to(forever)).value(); }
  Result<Owned> receive_for(Timeout timeout) const { return take(detail::Wait::up_to(timeout)); }
  Result<Owned> try_receive() const { return take(detail::Wait::never()); }
  ///@}

 private:
  friend class CompletionQueue;
  friend class Topic<Message>;

  explicit Subscription(std::shared_ptr<detail::HostSubscriber> listener) : listener_(std::move(listener)) {}

  Result<Owned> take(detail::Wait wait) const {
    std::optional<Owned> message;
    const auto keep = [&](std::span<const std::byte> bytes) {
      message.emplace(detail::MessageTraits<Message>::own(bytes));
    };
    const Status status = detail::receive(listener_.get(), keep, wait);
    return detail::result_of<Owned>({status}, std::move(message));
  }

  std::shared_ptr<detail::HostSubscriber> listener_;
};

/// An address whose every message goes to all of its subscribers, as one send. Copies share the topic, and it
/// ends with the last. It has routes for as long as its subscribers need them. A kernel is given by its
/// handle, whose types are then checked at compile time, or by its name.
template <class Message>
class Topic {
 public:
  /// Makes a topic for the kernels of one device. Throws `Status::DoesNotFit` if that already has 256
  /// topics and kernels with K2K.
  explicit Topic(const Device& device)
      : state_(detail::make_topic(device, detail::MessageType::of<Message, void>())) {}

  /// The address of the topic, for a kernel that is, or will be, one of its publishers.
  [[nodiscard]] Address<Message> address() const { return Address<Message>(detail::name_of(state_.get())); }
  ///@{
  /// Lets every block of this live kernel, which must have K2K, send to `address`. Adding it again changes
  /// nothing.
  template <class Handler>
  void add_publisher(const Kernel<Handler>& kernel) const {
    detail::add_publisher(state_.get(), detail::sender_ref(kernel));
  }
  void add_publisher(std::string_view kernel) const { detail::add_publisher(state_.get(), {kernel}); }
  ///@}

  ///@{
  /// Subscribes a kernel. One of its blocks gets each message: `block`, or else one that the publishing
  /// block's rank picks. The kernel must have K2K, accept a `Message`, and not subscribe already.
  template <class Handler>
  void subscribe(const Kernel<Handler>& kernel, std::optional<std::size_t> block = {}) const {
    detail::subscribe(state_.get(), detail::receiver_ref<Message, void>(kernel), block);
  }
  void subscribe(std::string_view kernel, std::optional<std::size_t> block = {}) const {
    detail::subscribe(state_.get(), {kernel}, block);
  }
  ///@}

  ///@{
  /// Unsubscribes a kernel, which then holds no publisher up. Messages already published are still delivered.
  /// Throws `Status::InvalidState` if the kernel is not a subscriber.
  template <class Handler>
  void unsubscribe(const Kernel<Handler>& kernel) const {
    detail::unsubscribe(state_.get(), detail::receiver_ref<Message, void>(kernel));
  }
  void unsubscribe(std::string_view kernel) const { detail::unsubscribe(state_.get(), {kernel}); }
  ///@}

  /// Subscribes the host. `inbox_capacity` is a power of two, from any publisher's `MaxSends` to 65,536.
  /// `max_message_size` bounds a span, in bytes, up to 64 KiB.
  [[nodiscard]] Subscription<Message> subscribe_host(std::size_t inbox_capacity = 1024,
                                                     std::size_t max_message_size = 1024) const {
    return Subscription<Message>(detail::subscribe_host(state_.get(), inbox_capacity, max_message_size));
  }

 private:
  std::shared_ptr<detail::TopicState> state_;
};

/// A kernel's name, as in `"sink"`, and its device if that is not the Router's own, as in `{other, "sink"}`.
struct KernelName {
  /// A kernel on the Router's own device.
  template <std::convertible_to<std::string_view> Text>
  KernelName(const Text& kernel) : name(kernel) {}  // NOLINT(google-explicit-constructor, *-pass-by-value)
  /// A kernel on any device of this process.
  KernelName(Device on, std::string_view kernel) : device(on), name(kernel) {}

  std::optional<Device> device;  ///< If unset, this is the Router's own.
  std::string name;              ///< As given to `Device::spawn`.
};

/// Connects kernels, on one device or across those of the process. They are given by their handles, whose
/// types are then checked at compile time, or by their names. It is cheap to copy, holds nothing, and is safe
/// from any thread. A change ends the lease of each kernel that it concerns, and returns once they all have
/// it.
class Router {
 public:
  /// Whether block `from` of one kernel may send to block `to` of another.
  using Pairs = std::function<bool(std::size_t from, std::size_t to)>;

  /// A name that comes without a device is looked up on this one.
  explicit Router(const Device& device) : device_(device) {}

  ///@{
  /// The address of a live kernel, which must have K2K, accept a `Message`, and return a `Reply`. An address
  /// with no `Reply` drops it.
  template <class Message, class Reply = void, class Handler>
  [[nodiscard]] Address<Message, Reply> address(const Kernel<Handler>& kernel) const {
    return Address<Message, Reply>(
        resolve(detail::receiver_ref<Message, Reply>(kernel), detail::MessageType::of<Message, Reply>()));
  }
  template <class Message, class Reply = void>
  [[nodiscard]] Address<Message, Reply> address(const KernelName& kernel) const {
    return Address<Message, Reply>(resolve(ref_of(kernel), detail::MessageType::of<Message, Reply>()));
  }
  ///@}

  /// Lets the blocks of `from` send to those of `to`, or only these pairs of them. The route carries all the
  /// types that `to` accepts. A block needs none to itself, or within its cluster.
  template <int = 0, class From, class To>  // The int keeps `route<Message>` from taking that for `From`.
  void route(const Kernel<From>& from, const Kernel<To>& to, const Pairs& pairs = {}) const {
    connect(detail::sender_ref(from), detail::K2kHandle(to).ref, pairs);
  }

  ///@{
  /// Makes the same route, and returns `address(to)`.
  template <class Message, class Reply = void, class From, class To>
  // NOLINTNEXTLINE(modernize-use-nodiscard): the sender may have the address already.
  Address<Message, Reply> route(const Kernel<From>& from, const Kernel<To>& to,
                                const Pairs& pairs = {}) const {
    const auto resolved = address<Message, Reply>(to);
    connect(detail::sender_ref(from), detail::K2kHandle(to).ref, pairs);
    return resolved;
  }
  template <class Message, class Reply = void>
  // NOLINTNEXTLINE(modernize-use-nodiscard): the sender may have the address already.
  Address<Message, Reply> route(const KernelName& from, const KernelName& to, const Pairs& pairs = {}) const {
    const auto resolved = address<Message, Reply>(to);
    connect(ref_of(from), ref_of(to), pairs);
    return resolved;
  }
  ///@}

  ///@{
  /// Removes a route. Later sends get `Status::NoRoute`. Messages already sent are still delivered. Throws if
  /// there is no such route, or if it carries a topic.
  template <class From, class To>
  void remove_route(const Kernel<From>& from, const Kernel<To>& to) const {
    disconnect(detail::sender_ref(from), detail::K2kHandle(to).ref);
  }
  void remove_route(const KernelName& from, const KernelName& to) const {
    disconnect(ref_of(from), ref_of(to));
  }
  ///@}

  ///@{
  /// Waits until these kernels have handled all that the host has sent them so far, all that this made them
  /// send one another, and the replies to what they asked. Later messages do not delay it, except that a
  /// cycle of routes, or a kernel's requests, must be empty for a moment. Throws `Status::Timeout`, or the
  /// reason why they cannot become idle: `Deadlock`, or with no timeout `Blocked` or `Inactive`, after the
  /// longest of their stall timeouts.
  void wait_idle(std::initializer_list<detail::K2kHandle> kernels, std::optional<Timeout> timeout = {}) const;
  void wait_idle(const std::vector<KernelName>& kernels, std::optional<Timeout> timeout = {}) const;
  ///@}

 private:
  [[nodiscard]] static detail::KernelRef ref_of(const KernelName& kernel) {
    return {kernel.name, kernel.device ? &*kernel.device : nullptr};
  }
  [[nodiscard]] detail::DestinationId resolve(const detail::KernelRef& kernel,
                                              const detail::MessageType& message_type) const;
  void connect(const detail::KernelRef& from, const detail::KernelRef& to, const Pairs& pairs) const;
  void disconnect(const detail::KernelRef& from, const detail::KernelRef& to) const;

  Device device_;
};

}  // namespace perch
