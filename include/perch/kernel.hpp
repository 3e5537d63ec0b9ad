// Declares Kernel, the handle that controls and inspects a message-driven kernel. port.hpp has its messaging.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "perch/detail/abi/lifecycle.hpp"
#include "perch/metrics.hpp"
#include "perch/port.hpp"

namespace perch {

class Device;

/// What `Kernel::terminate` does with messages that are still queued.
enum class Stop : std::uint8_t {
  AfterQueued,  ///< Handles them first, even if the kernel was not active.
  Now,          ///< Hands them back.
};

/// A message that was accepted and is now handed back.
template <class Message>
struct Unhandled {
  Message message;           ///< A copy of what was sent.
  std::size_t block = 0;     ///< The block that it was queued for.
  bool in_doubt = false;     ///< The kernel failed, so its handler may have run, in whole or in part.
  std::string sender{};      ///< The kernel that sent it, or nothing for the host.
  bool has_trapped = false;  ///< Its handler is known to have called `Context::trap`.
  /// If it is the continuation of an open join, this many arrivals had not come.
  std::uint32_t missing_arrivals = 0;
};

/// Owns a kernel from `Device::spawn`. Every member but moving and destruction is safe from several threads.
///
/// Destroying it stops the kernel. An active one gets a second to finish its queue; any messages then left
/// are counted on standard error. To get them back, call `terminate` first.
template <class Handler>
class Kernel : public Port<Handler> {
  using Traits = detail::HandlerTraits<Handler>;

 public:
  /// The handler's one message type, or a `std::variant` if it has several. A span is a `std::vector`.
  using Message = typename Traits::AnyMessage;

  ///@{
  /// A handle is move-only. Assigning to it stops the kernel that it held, as destroying it does. Using one
  /// that was moved from throws `Status::InvalidState`.
  Kernel(const Kernel&) = delete;
  Kernel(Kernel&& other) noexcept : Kernel(nullptr) { swap(other); }
  Kernel& operator=(const Kernel&) = delete;
  Kernel& operator=(Kernel&& other) noexcept {
    Kernel(std::move(other)).swap(*this);
    return *this;
  }
  ~Kernel() { detail::retire(std::move(instance_)); }
  ///@}

  /// Returns a Port for one block only. Throws `Status::InvalidArgument` if there is no such block. At grid
  /// scope only block 0 has queues.
  [[nodiscard]] Port<Handler> block(std::size_t index) const& {
    return Port<Handler>({instance_.get(), detail::checked_port(this->instance(), index)});
  }
  /// A temporary has no `block`, because the port would outlive its kernel.
  void block(std::size_t index) const&& = delete;
  /// Short for `block(index).send(message)`.
  template <class Sent>
  void send_to(std::size_t index, const Sent& message) const {
    block(index).send(message);
  }

  /// Holds the host's later messages back until `event`, of the same device, is done. With the default
  /// ordering, their handlers then see what its stream wrote. The host does not wait, and the messages are
  /// queued as usual.
  void hold_until(const Event& event) const { detail::hold_until(this->instance(), event); }

  /// Lets the kernel run. It does nothing to an active one, and throws for one that is stopping or has ended.
  void activate() const { detail::activate(this->instance()); }
  /// Takes the kernel off the GPU between two messages, and waits until it has left. Its queues stay open.
  /// After `Status::Timeout` is thrown it still leaves when it can.
  void deactivate(Timeout timeout = forever) const { detail::deactivate(this->instance(), timeout); }

  /// Refuses further messages, waits until the kernel has left, and returns those that it did not
  /// handle, each block's in order. After `Status::Timeout` is thrown the kernel is still stopping, and
  /// this can be called again.
  // NOLINTNEXTLINE(modernize-use-nodiscard): there is nothing to return after Stop::AfterQueued.
  std::vector<Unhandled<Message>> terminate(Stop stop = Stop::AfterQueued, Timeout timeout = forever) const {
    std::vector<Unhandled<Message>> unhandled;
    detail::terminate(
        this->instance(), stop == Stop::AfterQueued, timeout, [&](const detail::UnhandledView& view) {
          Traits::visit(view.type, [&]<std::size_t Type>(std::integral_constant<std::size_t, Type>) {
            using MessageTraits = detail::MessageTraits<typename Traits::template Message<Type>>;
            unhandled.push_back({MessageTraits::own(view.message), view.block, view.in_doubt,
                                 std::string(view.sender), view.has_trapped, view.missing_arrivals});
          });
        });
    return unhandled;
  }

  /// Waits until it has handled every message sent so far, and run all the work that those led to. Later
  /// messages do not delay it, except that a scheduled kernel must have no item for a moment, and a kernel
  /// that asks or sends to itself must have none of those messages open. Another kernel's latest messages
  /// count only once that one is idle, which `Router::wait_idle` can wait for too. Throws `Status::Timeout`,
  /// or the reason why it cannot become idle: its failure, `Terminated`, `Deadlock`, or with no timeout
  /// `Blocked` or `Inactive`. Joins that are open when no item is left are a `Deadlock`.
  void wait_idle(std::optional<Timeout> timeout = {}) const {
    detail::wait_idle(this->instance(), detail::Wait::of(timeout));
  }

  /// Its lifecycle state. For the handler's data, see `read_state`.
  [[nodiscard]] KernelState state() const { return detail::state_of(this->instance()); }
  /// Its counts so far. They are read one by one, so those of a running kernel may not add up.
  [[nodiscard]] Metrics metrics() const { return detail::metrics_of(this->instance()); }
  /// A scheduled kernel's totals, one for each block.
  [[nodiscard]] std::vector<WorkMetrics> work_metrics() const
    requires detail::Scheduled<Handler>
  {
    return detail::work_metrics_of(this->instance());
  }
  /// A traced kernel's percentiles. They come from `Device::trace`, and cost as much as that does.
  [[nodiscard]] TraceMetrics trace_metrics() const {
    static_assert(detail::Traced<Handler>,
                  "perch: trace_metrics needs perch::Tracing::On in the handler's PERCH_TRAITS");
    return detail::trace_metrics_of(this->instance());
  }
  /// The name that was given to `Device::spawn`. A Router or a Topic finds the kernel by it.
  [[nodiscard]] const std::string& name() const { return detail::name_of(this->instance()); }
  /// The options that it was spawned with, with defaults and what the handler implies filled in.
  [[nodiscard]] const LaunchOptions& options() const { return detail::options_of(this->instance()); }

  /// A copy of one block's handler object. Throws unless the kernel is Launched, Deactivated or Terminated,
  /// or has failed with `Status::PoolExhausted`.
  [[nodiscard]] Handler read_state(std::size_t index = 0) const {
    return read(detail::checked_block(this->instance(), index), 1).front();
  }
  /// A copy of every block's handler object, ready for `Device::spawn`.
  [[nodiscard]] std::vector<Handler> read_states() const { return read(0, options().grid_size); }

 private:
  friend class Device;

  explicit Kernel(std::shared_ptr<detail::KernelInstance> instance)
      : Port<Handler>({instance.get(), detail::any_block}), instance_(std::move(instance)) {}

  void swap(Kernel& other) noexcept {
    std::swap(this->target_, other.target_);
    std::swap(instance_, other.instance_);
  }

  [[nodiscard]] std::vector<Handler> read(std::size_t first, std::size_t count) const {
    std::vector<Handler> states;
    states.reserve(count);
    detail::read_states(this->instance(), first, count, [&](std::span<const std::byte> state) {
      states.push_back(detail::from_bytes<Handler>(state));
    });
    return states;
  }

  std::shared_ptr<detail::KernelInstance> instance_;
};

}  // namespace perch
