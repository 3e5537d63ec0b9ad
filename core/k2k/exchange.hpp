// One device's kernels with K2K, and its topics: who may send to whom.
//
// Every change goes the same way. Under `mutex_` it alters the bundles, writes the tables that follow from
// them, and asks those kernels to leave. Once their old terms have, the change has taken effect, and what
// they used can be freed. That mutex is never held across a call into the driver, so a kernel can always be
// stopped.
//
// Locks are taken in this order: `changing_`, an Actor's `lifecycle`, `mutex_`, the keeper's.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/k2k/station.hpp"
#include "perch/detail/routing.hpp"

namespace perch::detail {

// Who is on a topic. It lasts as long as its TopicState.
struct Roster {
  struct Subscriber {
    Station* station;
    std::optional<std::uint32_t> block;
    std::uint8_t type;

    [[nodiscard]] Pair pair_for(std::uint32_t publisher) const {
      return {publisher, block.value_or(publisher % station->blocks())};
    }
  };

  Name name;
  Freight freight;
  std::vector<Station*> publishers{};
  std::vector<Subscriber> subscribers{};
  std::vector<Listener*> listeners{};
};

// What keeps a kernel from going on.
struct Trouble {
  Status status = Status::Ok;
  std::string cause{};
};

// The kernel's number for this message. Throws unless a kernel can send it that, and get that reply.
[[nodiscard]] std::uint8_t type_for(const Actor& actor, const Freight& freight);
// Throws if one handler of `from` could overfill such a ring.
void require_capacity(const Station& from, std::string_view receiver, wire::RingShape shape);

class Exchange {
 public:
  using Pairs = std::function<bool(std::size_t, std::size_t)>;

  explicit Exchange(Runtime& runtime) : runtime_(runtime) {}

  // ---- A kernel's life (exchange.cpp) ----

  void enrol(Station& station);
  // Takes it out of every table. Returns whether that has taken effect.
  [[nodiscard]] bool close(Station& station);
  // Of one that has ended, or never started. `receipts` is its queues' memory, if a call may yet be answered
  // there.
  void withdraw(Station& station, Allocation receipts) noexcept;
  // Visits what one that has ended did not handle, and tells those who wait for an answer that none will
  // come.
  void hand_back(Station& station, FunctionRef<void(const Leftover&)> visit);

  // ---- Routes (exchange.cpp) ----

  [[nodiscard]] Name resolve(std::string_view kernel, const Freight& freight);
  void route(std::string_view from, std::string_view to, const Pairs& pairs);
  void remove_route(std::string_view from, std::string_view to);

  // ---- Topics (topics.cpp) ----

  [[nodiscard]] Roster& add_topic(const Freight& freight);
  void remove_topic(Roster& topic) noexcept;
  void add_publisher(Roster& topic, std::string_view kernel);
  void subscribe(Roster& topic, std::string_view kernel, std::optional<std::size_t> block);
  void unsubscribe(Roster& topic, std::string_view kernel);
  void add_listener(Roster& topic, Listener& listener);
  void remove_listener(Roster& topic, Listener& listener) noexcept;

  // ---- Watching (watch.cpp) ----

  [[nodiscard]] bool is_idle(Station& station);
  void wait_idle(const std::vector<std::string>& kernels, Wait wait);
  // For a wait on this kernel that has gone on for a while, or for longer than `patience`.
  [[nodiscard]] Trouble trouble(Station& station, bool out_of_patience, bool for_call);

 private:
  using Lock = std::unique_lock<std::mutex>;
  // Holds a kernel, so that a change can open the mutex to allocate. It is let go after the mutex is.
  using Hold = std::shared_ptr<Actor>;

  // Links to put in their senders' tables.
  struct Opening {
    std::shared_ptr<Bundle> bundle;
    std::vector<Pair> pairs;  // Sorted.
  };
  using Openings = std::vector<Opening>;

  struct Retired {
    Bundles bundles;
    Grace grace;
  };

  // These need `mutex_`.
  [[nodiscard]] Name new_name(std::string_view what) const;
  [[nodiscard]] Station& find(std::string_view kernel) const;
  [[nodiscard]] Station& hold(std::string_view kernel, std::vector<Hold>& held) const;
  [[nodiscard]] std::vector<Table> tables_for(const Station& station) const;
  // Writes these kernels' tables, all or none, and asks them to take them up.
  Grace rewire(std::vector<Station*> stations);
  [[nodiscard]] bool is_over(const Grace& grace) const;
  // Opens a plan's bundles and rewires, or throws and changes nothing.
  [[nodiscard]] Grace carry_out(const Openings& plan, std::vector<Station*> concerned);
  // Whether no letter is anywhere, so that no answer can be on its way.
  [[nodiscard]] bool is_quiet() const;
  [[nodiscard]] static Trouble find_trouble(Station& station, bool out_of_patience, bool for_call);

  // These open it for a while.
  // Adds the bundles that these pairs need to a plan. It is dropped with the mutex open, as that can free
  // them.
  void plan_links(Lock& lock, Station& from, Station& to, std::vector<Pair> pairs, Openings& plan);
  [[nodiscard]] std::shared_ptr<Bundle> make_bundle(Lock& lock, Bundle::Kind kind, wire::RingShape shape,
                                                    std::span<const Pair> pairs,
                                                    std::initializer_list<const Station*> ends);
  // Waits for a change to take effect, and frees what is no longer used.
  void await(Lock& lock, const Grace& grace);
  // Has `add` give a copy of the roster more members, links every publisher to every subscriber, and then
  // makes that the roster.
  void enlarge(Roster& topic, FunctionRef<void(Roster&)> add);
  void free_retired(Lock& lock);

  Runtime& runtime_;
  std::mutex changing_;  // Held through a change of routes or topics.
  std::mutex mutex_;
  std::vector<Station*> stations_;
  std::list<Roster> topics_;
  std::vector<Retired> retired_;
  std::vector<Allocation> owed_answers_;  // Of kernels that are gone. They are freed once all is quiet.
};

}  // namespace perch::detail
