// Carries replies between ranks. A kernel can write only its own process's memory, so a request from another
// rank gets a token for a proxy slot in this one, which the progress thread polls. If the kernel forwards the
// request to a further rank, the original token goes with it. The reply therefore takes one hop back, however
// far the request went.
#pragma once

#include <unordered_map>

#include "core/device/runtime.hpp"
#include "core/support/no_destructor.hpp"
#include "mpi/transport.hpp"

namespace perch::detail {

using record::Origin;

class ReplyProxy {
 public:
  ReplyProxy(Transport& transport, Runtime& runtime, RemotePeers& peers)
      : transport_(transport), runtime_(runtime), peers_(peers) {}

  // Turns an outgoing message's reply token into an Origin that another rank can reply to.
  [[nodiscard]] Origin export_token(wire::ReplyToken token) {
    if (const auto forwarded = open_.extract(token.address())) return forwarded.mapped().origin;
    peers_.on_departure(token);
    return {transport_.rank(), token};
  }

  // Returns the token of a new proxy slot, for a request that another rank made to this receiver.
  [[nodiscard]] wire::ReplyToken import_token(Origin origin, const ReceiverInfo& receiver) {
    const std::uint32_t count = origin.token.words();
    const std::size_t bytes =
        wire::payload_offset(count) + (origin.token.has_payload() ? receiver.max_reply_bytes : 0);
    auto words = runtime_.slab_pool().acquire<std::uint64_t>(MemoryKind::Coherent, bytes);
    for (std::uint64_t& word : std::span(words.get(), count))
      std::atomic_ref(word).store(unwritten, std::memory_order::relaxed);
    const auto address = reinterpret_cast<std::uintptr_t>(words.get());
    open_.emplace(address, ProxySlot{origin, std::move(words)});
    return origin.token.moved_to(address);
  }

  // Enqueues the replies that have been written, and returns how many there were.
  std::uint32_t forward() {
    if (open_.empty()) return 0;
    return static_cast<std::uint32_t>(std::erase_if(open_, [&](const auto& each) {
      const auto& [origin, words] = each.second;
      ReplyWords reply;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      for (std::size_t at = 0; at < origin.token.words(); ++at) {
        reply[at] = std::atomic_ref(words.get()[at]).load(std::memory_order::acquire);
        if (reply[at] == unwritten) return false;
      }
      transport_.enqueue(origin.rank, record::Reply{origin.token},
                         std::span(reply).first(origin.token.words()),
                         record::Unprefixed{{origin.token.moved_to(each.first).payload(),
                                             wire::payload_bytes(origin.token, reply[0])}});
      return true;
    }));
  }

  // Tells the requester that no reply will come.
  void refuse(Origin origin) {
    std::vector<std::uint64_t> words(origin.token.words());
    wire::complete(origin.token, wire::Outcome::refusal(Status::Terminated), {}, words.data());
    if (origin.rank == transport_.rank()) return complete_own(origin.token, words);
    transport_.enqueue(origin.rank, record::Reply{origin.token}, words);
  }

  // Refuses every open request. Kernels may still write the proxy slots, so those are never reused.
  void refuse_all() {
    forward();
    for (auto& [address, slot] : std::exchange(open_, {})) {
      refuse(slot.origin);
      leak(new std::shared_ptr(std::move(slot.words)));
    }
  }

  // Delivers the reply to a request that this rank made.
  void on_reply(record::Reader reader) {
    const wire::ReplyToken token = reader.take<record::Reply>().token;
    ReplyWords reply;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    std::ranges::copy(reader.field(), reinterpret_cast<std::byte*>(reply.data()));
    std::ranges::copy(reader.remaining(), token.payload());
    complete_own(token, std::span(reply).first(token.words()));
  }

 private:
  // The flag of a reply is 0 or 1, so no word of one has this value.
  static constexpr std::uint64_t unwritten = ~std::uint64_t{0};

  using ReplyWords = std::array<std::uint64_t, std::size_t{2} * wire::max_packet_pairs>;

  struct ProxySlot {
    Origin origin;
    std::shared_ptr<std::uint64_t> words;
  };

  // The words are already a complete reply packet, so they are copied without being decoded.
  void complete_own(wire::ReplyToken token, std::span<const std::uint64_t> words) {
    auto* const place = reinterpret_cast<std::uint64_t*>(token.address());  // NOLINT(*-no-int-to-ptr)
    for (std::size_t at = 0; at < words.size(); ++at)
      std::atomic_ref(place[at]).store(words[at], std::memory_order::release);
    peers_.on_return(token);
  }

  Transport& transport_;
  Runtime& runtime_;
  RemotePeers& peers_;
  std::unordered_map<std::uintptr_t, ProxySlot> open_;
};

}  // namespace perch::detail
