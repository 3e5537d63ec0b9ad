// See bundle.hpp.
#include "core/k2k/bundle.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/runtime.hpp"

namespace perch::detail {

Bundle::Bundle(Runtime& runtime, Kind of_kind, wire::RingShape of_shape, std::span<const Pair> pairs)
    : kind(of_kind),
      shape(of_shape),
      copies(runtime.depot().lend<std::uint32_t>(MemoryKind::Coherent,
                                                 2 * pairs.size() * sizeof(std::uint32_t))) {
  std::fill_n(copies.get(), 2 * pairs.size(), 0);
  if (kind >= Kind::Route)
    rings = Allocation(runtime, kind == Kind::Host ? MemoryKind::Coherent : MemoryKind::Device, pairs.size(),
                       shape.bytes());
  for (std::size_t at = 0; at < pairs.size(); ++at) {
    std::byte* const ring = rings.bytes().empty() ? nullptr : &rings.bytes()[at * shape.bytes()];
    links.push_back({pairs[at], ring, copies.get() + at, nullptr});
  }
  // The words that one block writes lie together, so that they cross the bus together.
  std::vector<std::size_t> by_receiver(pairs.size());
  std::iota(by_receiver.begin(), by_receiver.end(), 0);
  std::ranges::sort(by_receiver, {}, [&](std::size_t at) { return std::pair(pairs[at].to, at); });
  for (std::size_t at = 0; at < pairs.size(); ++at)
    links[by_receiver[at]].handled = copies.get() + pairs.size() + at;
}

bool Bundle::has_letters() const { return std::ranges::any_of(links, &Link::has_letters); }

bool read_letter(std::byte* ring, wire::RingShape shape, std::uint32_t position,
                 FunctionRef<void(const Envelope&)> read) {
  auto* const packet = reinterpret_cast<WordPair*>(ring + shape.packet_at(position));
  alignas(wire::max_alignment) std::array<wire::Triple, wire::max_duos - 1> body{};
  wire::Triple head{};
  for (std::size_t at = 0; at < shape.duos; ++at) {
    const WordPair duo{std::atomic_ref(packet[at].low).load(std::memory_order::acquire),
                       std::atomic_ref(packet[at].high).load(std::memory_order::acquire)};
    if (!wire::Triple::is_tagged(duo, shape.tag(position))) return false;
    (at == 0 ? head : body.at(at - 1)) = wire::Triple::in(duo);
  }
  read({{head.first},
        {head.second | std::uint64_t{head.third} << 32U},
        std::as_bytes(std::span(body)),
        {ring + shape.parcel_at(position), shape.has_parcels() ? shape.max_bytes : 0}});
  return true;
}

}  // namespace perch::detail
