// The wire format between bridges. A record is a Frame, one of the headers below, and then the fields that
// the header's comment lists. All ranks have one byte order, and they check at the start that they have one
// `protocol_version`.
//
// Invariants
//  1. One rank's records reach another exactly once, and in order.
//  2. The two rings of a link have one shape, and a message has the same position in both. The sender's ring
//     gets a slot back only by a Credit, so a Message always finds space, and no buffer outgrows the rings.
//  3. A route's first Message follows the Response to its Open, and its last comes before its Fin.
//  4. A Vote follows every Message and Reply of the handlers that its rank has seen finish.
#pragma once

#include <variant>

#include "core/k2k/transport.hpp"

namespace perch::detail::record {

inline constexpr std::int64_t protocol_version = 2;

// The index of a record's header in `Headers`.
using Kind = std::uint8_t;

struct Frame {
  std::uint32_t bytes = 0;  // The length of the rest of the record.
  Kind kind{};
  std::array<std::byte, 3> unused{};  // Implicit padding would be sent uninitialised.
};

// A reply token, and the rank whose memory it points to.
struct Origin {
  int rank;
  wire::ReplyToken token;
};

// One K2K message. Its fields have no lengths: an Origin if a reply is owed, and then as much of the message
// as the packet holds, and as much as the payload slot holds. The sending rank numbers its routes.
struct Message {
  std::uint32_t route;
  std::uint32_t link : 31, is_owed : 1;
  wire::PacketHeader packet_header;
};
// The receiver has freed a link's slots up to this position.
struct Credit {
  std::uint32_t route, link, position;
};
// The reply to a request. Its field is the flagged words to write at the token's address. What goes in the
// token's payload slot follows, with no length.
struct Reply {
  wire::ReplyToken token;
};
// The receiving kernel has stopped taking messages, or has started again.
// It is repeated whenever something that a stalled receiver waits for makes progress.
struct Stalled {
  std::uint32_t route = 0;
  bool is_stalled = false;
  std::array<std::byte, 3> unused{};
};
// The receiver accepts no more messages on this route, and waits for a Fin.
struct Close {
  std::uint32_t route;
};
// The sender has sent the last message of this route.
struct Fin {
  std::uint32_t route;
};

// Asks for a kernel's ReceiverInfo. Its fields are the names of the kernel, the message type and the reply
// type.
struct Describe {
  std::uint64_t request_id = 0;
  TypeInfo message, reply;
};
// Asks for the receiving end of a route. Its fields are the names of the receiver and of the sender, and the
// pairs of blocks.
struct Open {
  std::uint64_t request_id = 0;
  std::uint32_t route = 0;
  ReceiverInfo receiver{};
};
// The response to a Describe or an Open. Its field is the cause of a refusal.
struct Response {
  std::uint64_t request_id = 0;
  Status status = Status::Ok;
  ReceiverInfo receiver{};
};

// How far a rank's shutdown has come. A rank is Closed once it has no outgoing routes.
enum class ShutdownPhase : std::uint8_t { Running, Draining, Closed };

struct Vote {
  std::uint64_t round = 0;
  ShutdownPhase phase{};
  bool is_quiet = false;  // The rank has sent no Message or Reply since its previous Vote.
  std::array<std::byte, 6> unused{};
};
// A heartbeat, which shows that a rank with nothing else to send is alive.
struct Ping {};
// The last record that a rank sends.
struct Goodbye {};

// The order is part of the wire format.
using Headers =
    std::variant<Message, Credit, Reply, Stalled, Close, Fin, Describe, Open, Response, Vote, Ping, Goodbye>;
static_assert(std::is_trivially_copyable_v<Headers>, "perch: a header is sent as its bytes");

template <class Header>
inline constexpr Kind kind_of = static_cast<Kind>(Headers(Header{}).index());

// The length of a field, which precedes its bytes.
using Length = std::uint32_t;

// A field that is sent without a Length, because its reader can work that out.
struct Unprefixed {
  std::span<const std::byte> bytes;
};

// Reads the parts of one record in order.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : remaining_(bytes) {}

  template <class T>
  [[nodiscard]] T take() {
    return from_bytes<T>(next(sizeof(T)));
  }
  [[nodiscard]] std::span<const std::byte> field() { return next(take<Length>()); }
  [[nodiscard]] std::string_view text() {
    const std::span bytes = field();
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  [[nodiscard]] std::span<const std::byte> next(std::size_t count) {
    return std::exchange(remaining_, remaining_.subspan(count)).first(count);
  }
  [[nodiscard]] std::span<const std::byte> remaining() const { return remaining_; }

 private:
  std::span<const std::byte> remaining_;
};

}  // namespace perch::detail::record
