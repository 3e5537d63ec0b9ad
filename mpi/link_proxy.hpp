// Copies K2K messages from the rings of this rank's senders to the rings of other ranks' receivers, and
// carries credit back. An export is a route that leaves this rank, and an import is one that arrives.
// records.hpp has the invariants. Only the progress thread uses this class.
#pragma once

#include "core/support/log.hpp"
#include "mpi/reply_proxy.hpp"

namespace perch::detail {

class LinkProxy {
 public:
  LinkProxy(Transport& transport, ReplyProxy& replies, RemotePeers& peers)
      : transport_(transport), replies_(replies), peers_(peers) {}

  void add_export(int rank, std::uint32_t route, LinkSetPtr set) {
    exports_.emplace(route, Route{rank, std::move(set)});
  }
  void add_import(int rank, std::uint32_t route, LinkSetPtr set) {
    imports_.emplace(std::pair(rank, route), Route{rank, std::move(set)});
  }

  // Forwards the last messages of an export that no block writes any more, and then sends its Fin. The
  // receiver now owns whatever was left in the rings, to handle or to hand back, so the sender counts it as
  // handled.
  void finish_export(std::uint32_t route) {
    auto finished = exports_.extract(route);
    forward(route, finished.mapped());
    transport_.enqueue(finished.mapped().rank, record::Fin{route});
    for (const Link& link : finished.mapped().set->links)
      std::atomic_ref(*link.handled).store(std::atomic_ref(*link.sent).load());
  }

  // Returns null if the export is finished.
  [[nodiscard]] LinkSetPtr exported(std::uint32_t route) const {
    const auto found = exports_.find(route);
    return found == exports_.end() ? nullptr : found->second.set;
  }

  // Enqueues the messages and replies that are ready, and returns whether there were any.
  bool forward() {
    const std::uint64_t before = forwarded_;
    for (auto& [number, route] : exports_) forward(number, route);
    forwarded_ += replies_.forward();
    return_credit(false);
    return forwarded_ != before;
  }

  // Returns the credit that receivers have freed. Unless `is_eager`, a link waits until that is a quarter of
  // its ring.
  void return_credit(bool is_eager = true) {
    for (auto& [key, route] : imports_) {
      const std::uint32_t threshold = is_eager ? 1 : std::max(route.set->shape.capacity() / 4, 1U);
      if (route.in_flight < threshold) continue;
      for (std::uint32_t link = 0; link < route.counters.size(); ++link) {
        LinkCounters& count = route.counters[link];
        if (count.copied - count.freed < threshold) continue;
        const std::uint32_t freed = route.set->links[link].head().load(std::memory_order::acquire);
        if (freed - count.freed < threshold) continue;
        route.in_flight -= freed - std::exchange(count.freed, freed);
        transport_.enqueue(route.rank, record::Credit{key.second, link, freed});
      }
    }
  }

  void on_message(int rank, record::Reader reader) {
    const auto message = reader.take<record::Message>();
    const Origin origin = message.is_owed != 0 ? reader.take<Origin>() : Origin{};
    const auto found = imports_.find({rank, message.route});
    if (found == imports_.end()) [[unlikely]] {
      ++dropped_[rank];
      if (origin.token.is_owed()) replies_.refuse(origin);
      return;
    }

    Route& route = found->second;
    const wire::RingShape shape = route.set->shape;
    const Link& link = route.set->links[message.link];
    const std::uint32_t position = route.counters[message.link].copied++;
    ++route.in_flight;
    const bool is_own_request = origin.rank == transport_.rank();
    HostPacket packet;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    packet.header = message.packet_header;
    packet.token = origin.token.is_owed() && !is_own_request
                       ? replies_.import_token(origin, route.set->receiver)
                       : origin.token;
    std::fill_n(packet.body.begin(), shape.pair_count - 1U, wire::Payload12{});
    std::ranges::copy(reader.next(bytes_in_packet(shape, packet.header)),
                      reinterpret_cast<std::byte*>(packet.body.data()));
    std::ranges::copy(reader.remaining(), link.ring + shape.payload_at(position));
    packet.write(link.ring, shape, position);
    std::atomic_ref(*link.sent).store(position + 1, std::memory_order::release);
    if (origin.token.is_owed() && is_own_request) peers_.on_return(origin.token);
  }

  void on_credit(record::Credit credit) {
    const auto found = exports_.find(credit.route);
    if (found == exports_.end()) return;
    Route& route = found->second;
    const Link& link = route.set->links[credit.link];
    route.in_flight -= credit.position - std::exchange(route.counters[credit.link].freed, credit.position);
    link.head().store(credit.position, std::memory_order::release);
    std::atomic_ref(*link.handled).store(credit.position, std::memory_order::release);
  }

  void on_stalled(record::Stalled stalled) const {
    const LinkSetPtr set = exported(stalled.route);
    if (!set) return;
    set->remote.is_stalled = stalled.is_stalled;
    ++set->remote.progress;
  }

  void on_fin(int rank, record::Fin fin) {
    if (const auto found = imports_.find({rank, fin.route}); found != imports_.end()) end_import(found);
  }

  // Tells senders which receivers are stalled or closing. A closing receiver does not wait for the Fin of a
  // silent rank.
  void update_routes(FunctionRef<bool(int rank)> is_silent) {
    for (auto each = imports_.begin(); each != imports_.end();) {
      auto& [key, route] = *each;
      const bool is_stalled = route.set->remote.is_stalled;
      const std::pair<bool, std::uint64_t> stall(is_stalled,
                                                 is_stalled ? route.set->remote.progress.load() : 0);
      if (std::exchange(route.stall, stall) != stall)
        transport_.enqueue(route.rank, record::Stalled{key.second, is_stalled});
      const bool is_refused = route.set->remote.is_refused;
      if (is_refused && !std::exchange(route.is_closing, true))
        transport_.enqueue(route.rank, record::Close{key.second});
      each = is_refused && is_silent(route.rank) ? end_import(each) : std::next(each);
    }
    for (const auto& [rank, count] : std::exchange(dropped_, {})) {
      report(count, " message(s) from rank ", rank,
             " are lost: their kernel was terminated while that rank was silent");
    }
  }

  // Ends every import, and fails the requests that this rank has yet to reply to.
  void stop_importing() {
    while (!imports_.empty()) end_import(imports_.begin());
    replies_.refuse_all();
  }

  // Returns how many messages and replies have ever been forwarded.
  [[nodiscard]] std::uint64_t forwarded() const { return forwarded_; }

  // Returns how many messages that rank is not known to have handled.
  [[nodiscard]] std::uint64_t undelivered(int rank) const {
    std::uint64_t count = 0;
    for (const auto& [number, route] : exports_) count += route.rank == rank ? route.in_flight : 0;
    return count;
  }

 private:
  // The messages ever copied over one link, and how many of them the sender has had credit for.
  struct LinkCounters {
    std::uint32_t copied = 0, freed = 0;
  };
  struct Route {
    int rank;
    LinkSetPtr set;
    std::vector<LinkCounters> counters{set->links.size()};
    std::uint64_t in_flight = 0;
    bool is_closing = false;  // For an import: the sender has been sent a Close.
    // For an import: whether the receiver was stalled, and its progress, when the sender was last told.
    std::pair<bool, std::uint64_t> stall{};
  };
  using Imports = std::map<std::pair<int, std::uint32_t>, Route>;

  // A header does not say whether the message is in the packet or in the payload slot, so a ring with payload
  // slots sends both.
  static std::size_t bytes_in_packet(wire::RingShape shape, wire::PacketHeader header) {
    return std::min<std::size_t>(header.bytes(), (shape.pair_count - 1U) * sizeof(wire::Payload12));
  }
  static std::size_t bytes_in_payload_slot(wire::RingShape shape, wire::PacketHeader header) {
    return shape.has_payload_slots() ? std::min<std::size_t>(header.bytes(), shape.max_bytes) : 0;
  }

  // The inner loop ends, because the ring gets no credit back while it runs.
  void forward(std::uint32_t number, Route& route) {
    HostPacket packet;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (std::uint32_t link = 0; link < route.counters.size(); ++link) {
      while (packet.read(route.set->links[link].ring, route.set->shape, route.counters[link].copied))
        send(number, route, link, packet);
    }
  }

  void send(std::uint32_t number, Route& route, std::uint32_t link, const HostPacket& packet) {
    const wire::RingShape shape = route.set->shape;
    const std::uint32_t is_owed = packet.token.is_owed() ? 1 : 0;
    const Origin origin = is_owed != 0 ? replies_.export_token(packet.token) : Origin{};
    transport_.enqueue(
        route.rank, record::Message{number, link & (~0U >> 1U), is_owed & 1U, packet.header},
        record::Unprefixed{std::as_bytes(std::span(&origin, is_owed))},
        record::Unprefixed{
            std::as_bytes(std::span(packet.body)).first(bytes_in_packet(shape, packet.header))},
        record::Unprefixed{{packet.payload, bytes_in_payload_slot(shape, packet.header)}});
    ++route.counters[link].copied;
    ++route.in_flight;
    ++forwarded_;
  }

  Imports::iterator end_import(Imports::iterator route) {
    route->second.set->remote.is_finished = true;
    return imports_.erase(route);
  }

  Transport& transport_;
  ReplyProxy& replies_;
  RemotePeers& peers_;
  std::map<std::uint32_t, Route> exports_;
  Imports imports_;
  std::uint64_t forwarded_ = 0;
  std::map<int, std::uint64_t> dropped_;  // Unreported losses, by the sender's rank.
};

}  // namespace perch::detail
