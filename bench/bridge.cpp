// perch-bench-mpi: compares the bridge alone with plain MPI, between two ranks. One thread of each rank both
// drives the LinkProxy and stands in for the kernels, so no GPU and no second core is involved. It then runs
// the rows of rank_hop.cpp, which have kernels. It exits non-zero if a message was wrong or a target was
// missed.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include "mpi/link_proxy.hpp"
#include "perch/device.hpp"
#include "rank_hop.hpp"

namespace {

using namespace perch::detail;  // NOLINT(google-build-using-namespace)

using Message = std::array<std::uint32_t, 16>;
constexpr std::uint32_t log2_window = 6;
constexpr std::uint32_t window = 1U << log2_window;  // This is the default inbox_capacity.

Message message_for(std::uint32_t number) {
  Message message{};
  for (std::uint32_t at = 0; at < message.size(); ++at) message[at] = number + at;
  return message;
}

void check(const Message& message, std::uint32_t number) {
  if (message != message_for(number)) throw std::runtime_error(fmt::format("message {} is wrong", number));
}

class Plain {
 public:
  explicit Plain(int other) : other_(other) {}

  void send(std::uint32_t number) const {
    MPI_Send(message_for(number).data(), sizeof(Message), MPI_BYTE, other_, 0, MPI_COMM_WORLD);
  }
  void receive(std::uint32_t number) const {
    Message message{};
    MPI_Recv(message.data(), sizeof message, MPI_BYTE, other_, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check(message, number);
  }

  // Moves one window of messages at a time, with nothing sent back.
  void stream(bool sends, std::uint32_t count) const {
    std::array<Message, window> messages{};
    std::array<MPI_Request, window> requests{};
    for (std::uint32_t first = 0; first < count; first += window) {
      for (std::uint32_t at = 0; at < window; ++at) {
        if (sends) {
          messages[at] = message_for(first + at);
          MPI_Isend(&messages[at], sizeof(Message), MPI_BYTE, other_, 0, MPI_COMM_WORLD, &requests[at]);
        } else {
          MPI_Irecv(&messages[at], sizeof(Message), MPI_BYTE, other_, 0, MPI_COMM_WORLD, &requests[at]);
        }
      }
      MPI_Waitall(window, requests.data(), MPI_STATUSES_IGNORE);
      for (std::uint32_t at = 0; at < window && !sends; ++at) check(messages[at], first + at);
    }
  }

 private:
  int other_;
};

class Bridged {
 public:
  Bridged(MPI_Comm communicator, int other) : transport_(communicator) {
    proxy_.add_export(other, 0, out_);
    proxy_.add_import(other, 0, in_);
  }

  void send(std::uint32_t number) {
    put(number);
    proxy_.forward();
    transport_.send();
  }
  void receive(std::uint32_t number) {
    Message message{};
    HostPacket packet;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    while (!packet.read(in_->links[0].ring, shape, taken_)) progress();
    std::memcpy(message.data(), packet.body.data(), sizeof message);
    in_->links[0].head().store(++taken_, std::memory_order::release);
    check(message, number);
  }

  void stream(bool sends, std::uint32_t count) {
    for (std::uint32_t number = 0; number < count; ++number) sends ? put(number) : receive(number);
    if (!sends) proxy_.return_credit();
    while (sends && out_->links[0].head().load() != put_) progress();
    for (transport_.send(); !transport_.has_sent_all();) progress();
  }

  void close() {
    transport_.say_goodbye();
    while (!has_received_goodbye_ || !transport_.has_sent_all()) progress();
    transport_.close();
  }

 private:
  static constexpr auto pair_count = static_cast<std::uint8_t>(wire::packet_pairs(sizeof(Message)));
  static constexpr wire::RingShape shape = [] {
    auto made = wire::RingShape::make(sizeof(Message), sizeof(Message), log2_window);
    made.location = wire::RingLocation::System;
    return made;
  }();
  using Body = std::array<wire::Payload12, pair_count - 1>;

  void progress() {
    proxy_.forward();
    transport_.send();
    transport_.receive([&](int rank, record::Kind kind, record::Reader reader) {
      if (kind == record::kind_of<record::Message>) proxy_.on_message(rank, reader);
      if (kind == record::kind_of<record::Credit>) proxy_.on_credit(reader.take<record::Credit>());
      if (kind == record::kind_of<record::Goodbye>) has_received_goodbye_ = true;
    });
  }

  void put(std::uint32_t number) {
    const Link& link = out_->links[0];
    while (put_ - link.head().load() == window) progress();
    Body body{};
    std::memcpy(body.data(), message_for(number).data(), sizeof(Message));
    auto* const packet = reinterpret_cast<WordPair*>(link.ring + shape.packet_at(put_));
    packet[0] = wire::PacketHeader::make(0, sizeof(Message)).head({}).pair(shape.flag(put_));
    for (std::size_t at = 0; at < body.size(); ++at) packet[1 + at] = body[at].pair(shape.flag(put_));
    ++put_;
  }

  [[nodiscard]] std::shared_ptr<LinkSet> make_link(LinkSet::Kind kind) const {
    return std::make_shared<LinkSet>(runtime_, kind, Receiver{{{}, 1, 0, shape}}, std::array{Pair{0, 0}});
  }

  Runtime& runtime_ = Access::runtime(perch::Device());
  Transport transport_;
  RemotePeers peers_;
  ReplyProxy replies_{transport_, runtime_, peers_};
  LinkProxy proxy_{transport_, replies_, peers_};
  std::shared_ptr<LinkSet> out_ = make_link(LinkSet::Kind::Export), in_ = make_link(LinkSet::Kind::Import);
  std::uint32_t put_ = 0, taken_ = 0;
  bool has_received_goodbye_ = false;
};

// Alternates plain and bridged runs, and returns the median seconds per message of each.
std::pair<double, double> compare(Plain& plain, Bridged& bridged, std::uint32_t messages, const auto& work) {
  constexpr std::size_t runs = 21;
  std::array<std::vector<double>, 2> times;
  const auto time = [&](auto& way, std::vector<double>& samples) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    work(way);
    MPI_Barrier(MPI_COMM_WORLD);
    samples.push_back((MPI_Wtime() - start) / messages);
  };
  for (std::size_t run = 0; run < runs; ++run) {
    time(plain, times[0]);
    time(bridged, times[1]);
  }
  for (auto& samples : times) std::ranges::sort(samples);
  return {times[0][runs / 2], times[1][runs / 2]};
}

// Returns whether both targets were met.
bool run(int rank) {
  MPI_Comm own = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &own);
  Plain plain(1 - rank);
  Bridged bridged(own, 1 - rank);
  constexpr std::uint32_t trips = 20'000;
  const auto [plain_hop, hop] = compare(plain, bridged, 2 * trips, [&](auto& way) {
    for (std::uint32_t number = 0; number < trips; ++number) {
      if (rank == 0) way.send(number);
      way.receive(number);
      if (rank == 1) way.send(number);
    }
  });
  constexpr std::uint32_t count = 2000 * window;
  const auto [plain_gap, gap] =
      compare(plain, bridged, count, [&](auto& way) { way.stream(rank == 0, count); });
  bridged.close();
  if (rank != 0) return true;
  fmt::print("bridge_hop   {:.3f} us against {:.3f} us: {:.2f}, and the target is at most 1.5\n", hop * 1e6,
             plain_hop * 1e6, hop / plain_hop);
  fmt::print("bridge_rate  {:.2f} M/s against {:.2f} M/s: {:.2f}, and the target is at least 1\n", 1e-6 / gap,
             1e-6 / plain_gap, plain_gap / gap);
  return hop <= 1.5 * plain_hop && gap <= plain_gap;
}

}  // namespace

int main(int argc, char** argv) try {
  int level = 0;
  int rank = 0;
  int size = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size != 2 || argc > 1) throw std::invalid_argument("usage: mpirun -n 2 perch-bench-mpi");
  const bool has_met_targets = run(rank);
  bench::run_rank_hop();
  MPI_Finalize();
  return has_met_targets ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
