// See ferry.hpp.
#include "mpi/ferry.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <iostream>

namespace perch::detail {
namespace {

// A packet's triples after its head.
using Body = std::array<wire::Triple, wire::max_duos - 1>;

// A label does not say which of these two places has the message, so a ring with parcels sends both.
std::size_t bytes_in_packet(wire::RingShape shape, wire::Label label) {
  return std::min<std::size_t>(label.bytes(), (shape.duos - 1U) * sizeof(wire::Triple));
}
std::size_t bytes_in_parcel(wire::RingShape shape, wire::Label label) {
  return shape.has_parcels() ? std::min(label.bytes(), shape.max_bytes) : 0;
}

}  // namespace

void Ferry::add_export(int rank, std::uint32_t route, std::shared_ptr<Bundle> bundle) {
  exports_.emplace(route, Route{rank, std::move(bundle)});
}

void Ferry::add_import(int rank, std::uint32_t route, std::shared_ptr<Bundle> bundle) {
  imports_.emplace(std::pair(rank, route), Route{rank, std::move(bundle)});
}

// What is still in its rings is now the receiver's, to handle or to hand back.
void Ferry::seal(std::uint32_t route) {
  auto sealed = exports_.extract(route);
  ship(route, sealed.mapped());
  mesh_.post(sealed.mapped().rank, record::Seal{route});
  for (const Link& link : sealed.mapped().bundle->links)
    std::atomic_ref(*link.handled).store(std::atomic_ref(*link.sent).load());
}

std::shared_ptr<Bundle> Ferry::exported(std::uint32_t route) const {
  const auto found = exports_.find(route);
  return found == exports_.end() ? nullptr : found->second.bundle;
}

// ---- Outwards ----

bool Ferry::ship_next(std::uint32_t number, Route& route, std::uint32_t link) {
  const wire::RingShape shape = route.bundle->shape;
  std::byte* const ring = route.bundle->links[link].ring;
  const std::uint32_t position = route.counts[link].carried;
  std::array<WordPair, wire::max_duos> packet;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  if (!read_packet(ring, shape, position, packet)) return false;

  const wire::Triple head = wire::Triple::in(packet[0]);
  const wire::Label label{head.first};
  const wire::Errand errand = wire::Errand::in(head);
  const Origin origin = errand.is_owed() ? errands_.send_on(errand) : Origin{};
  Body body;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (std::size_t at = 1; at < shape.duos; ++at) body[at - 1] = wire::Triple::in(packet[at]);
  mesh_.post(route.rank, record::Letter{number, link & (~0U >> 1U), errand.is_owed() ? 1U : 0U, label},
             record::Bare{std::as_bytes(std::span(&origin, errand.is_owed() ? 1 : 0))},
             record::Bare{std::as_bytes(std::span(body)).first(bytes_in_packet(shape, label))},
             record::Bare{{ring + shape.parcel_at(position), bytes_in_parcel(shape, label)}});
  ++route.counts[link].carried;
  ++route.unfreed;
  ++departures_;
  return true;
}

// This ends, as a ring gets no room back meanwhile.
void Ferry::ship(std::uint32_t number, Route& route) {
  for (std::uint32_t link = 0; link < route.counts.size(); ++link) {
    while (ship_next(number, route, link)) {
    }
  }
}

bool Ferry::ship() {
  const std::uint64_t before = departures_;
  for (auto& [number, route] : exports_) ship(number, route);
  departures_ += errands_.ship();
  report_room(false);
  return departures_ != before;
}

void Ferry::report_room(bool however_little) {
  for (auto& [key, route] : imports_) {
    const std::uint32_t worthwhile = however_little ? 1 : std::max(route.bundle->shape.capacity() / 4, 1U);
    if (route.unfreed < worthwhile) continue;
    for (std::uint32_t link = 0; link < route.counts.size(); ++link) {
      Count& count = route.counts[link];
      if (count.carried - count.freed < worthwhile) continue;
      const std::uint32_t freed = route.bundle->links[link].freed().load(std::memory_order::acquire);
      if (freed - count.freed < worthwhile) continue;
      route.unfreed -= freed - std::exchange(count.freed, freed);
      mesh_.post(route.rank, record::Freed{key.second, link, freed});
    }
  }
}

// ---- Inwards ----

void Ferry::take_letter(int rank, record::Reader reader) {
  const auto letter = reader.take<record::Letter>();
  const Origin origin = letter.is_owed != 0 ? reader.take<Origin>() : Origin{};
  const auto found = imports_.find({rank, letter.route});
  if (found == imports_.end()) [[unlikely]] {
    ++dropped_[rank];
    if (origin.errand.is_owed()) errands_.refuse(origin);
    return;
  }

  Route& route = found->second;
  const wire::RingShape shape = route.bundle->shape;
  const Link& link = route.bundle->links[letter.link];
  const std::uint32_t position = route.counts[letter.link].carried++;
  ++route.unfreed;
  const bool is_home = origin.rank == mesh_.rank();
  const wire::Errand errand =
      origin.errand.is_owed() && !is_home ? errands_.stand_in_for(origin) : origin.errand;
  Body body;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::fill_n(body.begin(), shape.duos - 1U, wire::Triple{});
  std::ranges::copy(reader.next(bytes_in_packet(shape, letter.label)),
                    reinterpret_cast<std::byte*>(body.data()));
  std::ranges::copy(reader.rest(), link.ring + shape.parcel_at(position));
  auto* const place = reinterpret_cast<WordPair*>(link.ring + shape.packet_at(position));
  for (std::size_t at = 0; at < shape.duos; ++at) {
    const WordPair duo = (at == 0 ? letter.label.head(errand) : body[at - 1]).duo(shape.tag(position));
    std::atomic_ref(place[at].low).store(duo.low, std::memory_order::release);
    std::atomic_ref(place[at].high).store(duo.high, std::memory_order::release);
  }
  std::atomic_ref(*link.sent).store(position + 1, std::memory_order::release);
  if (origin.errand.is_owed() && is_home) errands_.take_back(origin.errand);
}

void Ferry::take_freed(record::Freed freed) {
  const auto found = exports_.find(freed.route);
  if (found == exports_.end()) return;
  Route& route = found->second;
  const Link& link = route.bundle->links[freed.link];
  route.unfreed -= freed.position - std::exchange(route.counts[freed.link].freed, freed.position);
  route.has_moved = true;
  link.freed().store(freed.position, std::memory_order::release);
  std::atomic_ref(*link.handled).store(freed.position, std::memory_order::release);
}

void Ferry::take(int rank, record::Kind kind, record::Reader reader) {
  if (kind == record::Kind::Letter) {
    take_letter(rank, reader);
  } else if (kind == record::Kind::Freed) {
    take_freed(reader.take<record::Freed>());
  } else if (kind == record::Kind::Answer) {
    errands_.take_answer(reader);
  } else if (kind == record::Kind::HeldUp) {
    const auto held = reader.take<record::HeldUp>();
    if (const auto bundle = exported(held.route)) bundle->border->is_held_up = held.is_so;
  } else if (const auto found = imports_.find({rank, reader.take<record::Seal>().route});
             found != imports_.end()) {
    end_import(found);
  }
}

// ---- The ends of routes ----

Ferry::Imports::iterator Ferry::end_import(Imports::iterator route) {
  route->second.bundle->border->is_fed = false;
  return imports_.erase(route);
}

void Ferry::look_after_routes(Clock::time_point now, FunctionRef<bool(int rank)> is_silent) {
  for (auto& [number, route] : exports_) {
    if (std::exchange(route.has_moved, false) || route.unfreed == 0) route.bundle->border->moved_at = now;
  }
  for (auto each = imports_.begin(); each != imports_.end();) {
    auto& [key, route] = *each;
    if (const bool is_so = route.bundle->border->is_held_up; std::exchange(route.is_held_up, is_so) != is_so)
      mesh_.post(route.rank, record::HeldUp{key.second, is_so});
    const bool is_refused = route.bundle->border->is_refused;
    if (is_refused && !std::exchange(route.is_closing, true))
      mesh_.post(route.rank, record::Close{key.second});
    each = is_refused && is_silent(route.rank) ? end_import(each) : std::next(each);
  }
  for (const auto& [rank, count] : std::exchange(dropped_, {})) {
    std::cerr << "perch: " << count << " message(s) from rank " << rank
              << " are lost: their kernel was terminated while that rank was silent\n";
  }
}

void Ferry::stop_importing() {
  while (!imports_.empty()) end_import(imports_.begin());
  errands_.refuse_all();
}

std::uint64_t Ferry::undelivered(int rank) const {
  std::uint64_t count = 0;
  for (const auto& [number, route] : exports_) count += route.rank == rank ? route.unfreed : 0;
  return count;
}

}  // namespace perch::detail
