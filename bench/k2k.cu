// k2k_hop, k2k_hop_bare and k2k_hop_cluster: a message from one handler to another, against one polled word.
// k2k_rate: messages handled among one block on each multiprocessor, against fetch-adds on one counter.
#include <cooperative_groups.h>

#include <array>
#include <cstdint>
#include <perch/perch.hpp>
#include <string>
#include <vector>

#include "harness.hpp"
#include "raw.cuh"
#include "tickets.cuh"

namespace {

using namespace std::chrono_literals;
using perch::Ordering;
using DeviceWord = cuda::atomic_ref<std::uint32_t, cuda::thread_scope_device>;

constexpr std::uint32_t hops = 40'000;
// Which slice of L2 holds a word matters, so both sides take several places in turn.
constexpr std::size_t places = 9;

template <class Run>
void time_hops(bench::Samples& samples, const Run& run) {
  samples.push_back(1000 * bench::microseconds_of(run) / hops);
}

// ---- Perch ----

// The first word counts the hops, and the rest must arrive as they left.
template <std::size_t Words, Ordering Order>
struct Paddle {
  using Ball = std::array<std::uint32_t, Words>;
  using Address = perch::Address<Ball, Ball>;
  using Accepts = perch::Messages<Ball, Address>;
  static constexpr auto ordering = Order;
  static constexpr unsigned max_sends = 1;
  static constexpr unsigned max_block_size = 256;
  Address other{};

  PERCH_DEVICE Ball operator()(perch::Context<Paddle>& ctx, Ball ball) const {
    if (ball[0]++ == hops) return ball;
    return ctx.forward(other, ball);
  }
  PERCH_DEVICE void operator()(perch::Context<Paddle>& ctx, Address address) {
    if (ctx.is_leader()) other = address;
  }
};

template <class Player>
void rally(const perch::Kernel<Player>& server, bench::Samples& samples) {
  typename Player::Ball ball{};
  for (std::uint32_t word = 1; word < ball.size(); ++word) ball[word] = word * 0x9e37'79b9U;
  typename Player::Ball back{};
  time_hops(samples, [&] { back = server.block(0).call(ball); });
  ball[0] = hops + 1;
  bench::require(back == ball, "the message came back changed");
}

// ---- Baselines ----

// Each side waits for the count that the other stored, and stores the next.
__device__ void volley(std::uint32_t& in, std::uint32_t& out, std::uint32_t side) {
  const raw::Deadline deadline;
  for (std::uint32_t count = 0; count < hops / 2; ++count) {
    while (DeviceWord(in).load(cuda::memory_order_relaxed) != count + side && !deadline.passed()) {
    }
    DeviceWord(out).store(count + 1, cuda::memory_order_relaxed);
  }
}

__global__ void volley_through_l2(std::uint32_t* in, std::uint32_t* out, std::uint32_t side) {
  volley(*in, *out, side);
}

__global__ void volley_in_a_cluster([[maybe_unused]] std::uint32_t* counts) {
#if __CUDA_ARCH__ >= 900
  __shared__ std::uint32_t box;
  const auto cluster = cooperative_groups::this_cluster();
  box = 0;
  cluster.sync();
  volatile std::uint32_t* const own = &box;
  volatile std::uint32_t* const other = cluster.map_shared_rank(&box, cluster.block_rank() ^ 1);
  const raw::Deadline deadline;
  for (std::uint32_t count = 0; count < hops / 2; ++count) {
    while (*own != count + cluster.block_rank() && !deadline.passed()) {
    }
    *other = count + 1;
  }
  cluster.sync();
  counts[cluster.block_rank()] = box;
#endif
}

std::uint32_t word_at(const std::uint32_t* address) {
  std::uint32_t word = 0;
  raw::check(cudaMemcpy(&word, address, sizeof word, cudaMemcpyDefault));
  return word;
}

void zero(perch::DeviceBuffer<std::uint32_t>& words, const raw::Stream& stream) {
  raw::check(cudaMemsetAsync(words.data(), 0, words.size() * sizeof(std::uint32_t), stream.get()));
  raw::check(cudaStreamSynchronize(stream.get()));
}

// ---- Rows ----

template <Ordering Order>
bench::Figures hop() {
  using Player = Paddle<16, Order>;
  using Ball = typename Player::Ball;
  const perch::Device device;
  std::vector<perch::Kernel<Player>> players;
  const auto name = [](std::size_t player) { return "player " + std::to_string(player); };
  for (std::size_t player = 0; player < 2 * places; ++player)
    players.push_back(device.spawn(name(player), Player{}, perch::LaunchOptions{}.with_k2k(true)));
  for (std::size_t player = 0; player < players.size(); ++player) {
    players[player].call(perch::Router(device).route<Ball, Ball>(name(player), name(player ^ 1U)));
    players[player].deactivate();
  }
  constexpr std::size_t apart = 16'640;
  perch::DeviceBuffer<std::uint32_t> words(device, 2 * places * apart);
  const std::array streams{raw::make_stream(), raw::make_stream()};

  const auto perch = [&](bench::Samples& samples) {
    const std::size_t first = samples.size() % places * 2;
    const bench::Turn server(players[first]);
    const bench::Turn receiver(players[first + 1]);
    rally(players[first], samples);
  };
  const auto baseline = [&](bench::Samples& samples) {
    std::uint32_t* const first = words.data() + samples.size() % places * 2 * apart;
    zero(words, streams[0]);
    time_hops(samples, [&] {
      volley_through_l2<<<1, 1, 0, streams[0].get()>>>(first, first + apart, 0);
      volley_through_l2<<<1, 1, 0, streams[1].get()>>>(first + apart, first, 1);
      raw::check(cudaDeviceSynchronize());
    });
    bench::require(word_at(first) == hops / 2 && word_at(first + apart) == hops / 2,
                   "the baseline lost count");
  };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

bench::Figures hop_in_a_cluster() {
  using Player = Paddle<4, Ordering::MessageOnly>;
  const perch::Device device;
  const auto pair = device.spawn(
      "pair", Player{}, perch::LaunchOptions{}.with_k2k(true).with_grid_size(2).with_cluster_size(2));
  for (std::size_t block = 0; block < 2; ++block)
    pair.block(block).call(
        perch::Router(device).address<Player::Ball, Player::Ball>("pair").block(block ^ 1U));
  perch::DeviceBuffer<std::uint32_t> counts(device, 2);
  const raw::Stream stream = raw::make_stream();
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config{2, 1, 0, stream.get(), &cluster, 1};

  const auto perch = [&](bench::Samples& samples) {
    const bench::Turn turn(pair);
    rally(pair, samples);
  };
  const auto baseline = [&](bench::Samples& samples) {
    zero(counts, stream);
    time_hops(samples, [&] {
      raw::check(cudaLaunchKernelEx(&config, volley_in_a_cluster, counts.data()));
      raw::check(cudaStreamSynchronize(stream.get()));
    });
    bench::require(word_at(counts.data()) == hops / 2, "the baseline lost count");
  };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

// Each rumour goes on to another block, until it has been told enough times. Then its value is summed.
struct Crowd {
  struct Rumour {
    std::uint64_t value;
    std::uint32_t tellings, stride;
  };
  using Accepts = perch::Messages<Rumour>;
  static constexpr auto scope = perch::Scope::Thread;
  static constexpr unsigned max_sends = 1;
  static constexpr unsigned max_block_size = 256;
  std::uint64_t* sum;

  PERCH_DEVICE void operator()(perch::Context<Crowd>& ctx, Rumour rumour) const {
    const auto blocks = static_cast<std::uint32_t>(ctx.grid_size());
    const std::uint32_t next = (static_cast<std::uint32_t>(ctx.block_rank()) + rumour.stride) % blocks;
    if (rumour.tellings == 0)
      perch::AtomicRef(*sum).fetch_add(rumour.value);
    else
      ctx.send(ctx.self<Rumour>().block(next), {rumour.value + 1, rumour.tellings - 1, rumour.stride + 1});
  }
};

bench::Figures rate() {
  constexpr std::uint32_t rumours_for_each_block = 96;
  constexpr std::uint32_t tellings = 4000;
  const perch::Device device;
  const unsigned blocks = device.info().multiprocessors;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint64_t> sum(device, 1);
  const auto crowd =
      device.spawn("crowd", Crowd{sum.data()},
                   perch::LaunchOptions::multi_block(blocks, 256).with_k2k(true).with_inbox_capacity(128));
  perch::Router(device).route<Crowd::Rumour>("crowd", "crowd");
  std::vector<Crowd::Rumour> rumours;
  for (std::uint32_t at = 0; at < blocks * rumours_for_each_block; ++at)
    rumours.push_back({0, tellings, at % rumours_for_each_block});
  raw::Tickets tickets(device);

  std::uint64_t expected = 0;
  const auto perch = [&](bench::Samples& samples) {
    crowd.activate();
    const double microseconds = bench::microseconds_of([&] {
      crowd.send_batch(rumours);
      crowd.wait_idle();
    });
    samples.push_back(static_cast<double>(rumours.size()) * tellings / microseconds / 1000);
    crowd.deactivate();
    std::array<std::uint64_t, 1> told{};
    stream.copy(sum, told);
    stream.synchronize();
    bench::require(told[0] == (expected += rumours.size() * tellings), "a message was lost or repeated");
  };
  const auto baseline = [&](bench::Samples& samples) { samples.push_back(tickets.billions_a_second()); };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

const bool registered =
    bench::add_row("k2k_hop", "ns", bench::at_most(3.2), hop<Ordering::ReleaseAcquire>) &&
    bench::add_row("k2k_hop_bare", "ns", bench::at_most(1.6), hop<Ordering::MessageOnly>) &&
    // HIP has no clusters.
    (perch::backend_name() != "cuda" ||
     bench::add_row("k2k_hop_cluster", "ns", bench::at_most(2.5), hop_in_a_cluster)) &&
    bench::add_row("k2k_rate", "G/s", bench::at_least(1.0), rate);

}  // namespace
