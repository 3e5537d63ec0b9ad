// The rows k2k_hop, k2k_hop_bare and k2k_hop_cluster time a message from one handler to another, against one
// polled word, and channel_hop does the same for a channel. The rows named call_k2k and pipeline
// time a call to one such handler or through three. The row k2k_rate counts the messages handled among one
// block per multiprocessor, against fetch-adds on one counter.
#include <cooperative_groups.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <perch/perch.hpp>
#include <string>
#include <vector>

#include "calls.hpp"
#include "fetch_add.cuh"
#include "graph_request.cuh"

namespace {

using namespace std::chrono_literals;
using perch::Ordering;
using DeviceWord = cuda::atomic_ref<std::uint32_t, cuda::thread_scope_device>;

constexpr std::uint32_t hops = 40'000;

template <class Run>
void time_hops(bench::Samples& samples, const Run& run) {
  samples.push_back(1000 * bench::microseconds_of(run) / hops);
}

// ---- Perch ----

// The first word counts the hops, and the rest must arrive unchanged.
template <std::size_t Words, Ordering Order>
struct PingPong {
  using Message = std::array<std::uint32_t, Words>;
  using Address = perch::Address<Message, Message>;
  using Accepts = perch::Messages<Message, Address>;
  static constexpr auto ordering = Order;
  static constexpr unsigned max_sends = 1;
  static constexpr unsigned max_block_size = 256;
  Address other{};

  PERCH_DEVICE Message operator()(perch::Context<PingPong>& ctx, Message message) const {
    if (message[0]++ == hops) return message;
    return ctx.forward(other, message);
  }
  PERCH_DEVICE void operator()(perch::Context<PingPong>& ctx, Address address) {
    if (ctx.is_leader()) other = address;
  }
};

template <class Message>
constexpr Message message_from(std::uint32_t first, std::uint32_t seed = 0) {
  Message message{first};
  for (std::uint32_t word = 1; word < message.size(); ++word) message[word] = word * 0x9e37'79b9U + seed;
  return message;
}

using Message64 = std::array<std::uint32_t, 16>;

// It does what PingPong does on its last hop.
struct WithoutK2k {
  using Accepts = perch::Messages<Message64>;
  PERCH_TRAITS(perch::MaxBlockSize{256});

  PERCH_DEVICE Message64 operator()(perch::Context<WithoutK2k>& /*ctx*/, Message64 message) const {
    ++message[0];
    return message;
  }
};

// Two blocks pass the message back and forth, at the given location. Each thread has one part of it.
template <class Part>
struct ChannelPingPong {
  static constexpr std::uint32_t parts = sizeof(Message64) / sizeof(Part);  // NOLINT(bugprone-sizeof-*)
  static constexpr std::uint32_t spacing = 8 * parts;
  using Parts = perch::Channel<Part, spacing * bench::locations>;
  PERCH_TRAITS(perch::Channels<Parts>{}, perch::MaxBlockSize{256});
  std::uint32_t location;
  Part* message;

  PERCH_DEVICE void operator()(perch::ChannelContext<ChannelPingPong>& ctx) const {
    if (ctx.thread_rank() >= parts) return;
    const std::uint32_t slot = location * spacing + ctx.thread_rank();
    auto out = ctx.template writer<Parts>(ctx.block_rank() ^ 1U, slot);
    auto in = ctx.template reader<Parts>(slot);
    Part part = message[ctx.thread_rank()];
    if (ctx.block_rank() == 0) out.put(part);
    for (std::uint32_t count = 0; count < hops / 2; ++count) {
      part = in.get();
      ++part[0];
      out.put(part);
    }
    if (ctx.block_rank() == 0) message[ctx.thread_rank()] = part;
  }
};

template <class Handler>
void time_ping_pong(const perch::Kernel<Handler>& first_kernel, bench::Samples& samples) {
  auto message = message_from<typename Handler::Message>(0);
  typename Handler::Message reply{};
  time_hops(samples, [&] { reply = first_kernel.block(0).call(message); });
  message[0] = hops + 1;
  bench::require(reply == message, "the message came back changed");
}

// ---- Baselines ----

// Each side waits for the count that the other stored, and stores the next.
__device__ void ping_pong(std::uint32_t& in, std::uint32_t& out, std::uint32_t side) {
  const raw::Deadline deadline;
  for (std::uint32_t count = 0; count < hops / 2; ++count) {
    while (DeviceWord(in).load(cuda::memory_order_relaxed) != count + side && !deadline.passed()) {
    }
    DeviceWord(out).store(count + 1, cuda::memory_order_relaxed);
  }
}

__global__ void ping_pong_through_l2(std::uint32_t* in, std::uint32_t* out, std::uint32_t side) {
  ping_pong(*in, *out, side);
}

__global__ void ping_pong_in_a_cluster([[maybe_unused]] std::uint32_t* counts) {
#if __CUDA_ARCH__ >= 900
  __shared__ std::uint32_t flag;
  const auto cluster = cooperative_groups::this_cluster();
  flag = 0;
  cluster.sync();
  volatile std::uint32_t* const own = &flag;
  volatile std::uint32_t* const other = cluster.map_shared_rank(&flag, cluster.block_rank() ^ 1);
  const raw::Deadline deadline;
  for (std::uint32_t count = 0; count < hops / 2; ++count) {
    while (*own != count + cluster.block_rank() && !deadline.passed()) {
    }
    *other = count + 1;
  }
  cluster.sync();
  counts[cluster.block_rank()] = flag;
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

class WordThroughL2 {
 public:
  void operator()(bench::Samples& samples) {
    std::uint32_t* const first = words_.data() + samples.size() % bench::locations * 2 * spacing;
    zero(words_, streams_[0]);
    time_hops(samples, [&] {
      ping_pong_through_l2<<<1, 1, 0, streams_[0].get()>>>(first, first + spacing, 0);
      ping_pong_through_l2<<<1, 1, 0, streams_[1].get()>>>(first + spacing, first, 1);
      raw::check(cudaDeviceSynchronize());
    });
    bench::require(word_at(first) == hops / 2 && word_at(first + spacing) == hops / 2,
                   "the baseline lost count");
  }

 private:
  static constexpr std::size_t spacing = 16'640;

  perch::DeviceBuffer<std::uint32_t> words_{perch::Device(), 2 * bench::locations * spacing};
  std::array<raw::Stream, 2> streams_{raw::make_stream(), raw::make_stream()};
};

// ---- Rows ----

template <Ordering Order>
bench::Figures hop() {
  using Handler = PingPong<16, Order>;
  using Message = typename Handler::Message;
  const perch::Device device;
  std::vector<perch::Kernel<Handler>> kernels;
  const auto name = [](std::size_t index) { return "ping-pong " + std::to_string(index); };
  for (std::size_t index = 0; index < 2 * bench::locations; ++index)
    kernels.push_back(device.spawn(name(index), Handler{}, perch::LaunchOptions{}.with_k2k(true)));
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    kernels[index].call(perch::Router(device).route<Message, Message>(name(index), name(index ^ 1U)));
    kernels[index].deactivate();
  }
  WordThroughL2 baseline;

  const auto perch = [&](bench::Samples& samples) {
    const std::size_t first = samples.size() % bench::locations * 2;
    const bench::ScopedActivation first_kernel(kernels[first]);
    const bench::ScopedActivation receiver(kernels[first + 1]);
    time_ping_pong(kernels[first], samples);
  };
  return bench::interleave(3s, perch, std::ref(baseline)).at(0.5);
}

// Each thread has that many words of the message.
template <std::size_t Words>
bench::Figures channel_hop() {
  using Part = std::array<std::uint32_t, Words>;
  const perch::Device device;
  perch::Stream stream(device);
  perch::CoherentBuffer<Part> message(device, ChannelPingPong<Part>::parts);
  WordThroughL2 baseline;
  const auto perch = [&](bench::Samples& samples) {
    auto expected = message_from<Message64>(0);
    std::memcpy(message.data(), &expected, sizeof expected);
    for (std::size_t word = 0; word < expected.size(); word += Words) expected[word] += hops;
    const ChannelPingPong<Part> kernel{static_cast<std::uint32_t>(samples.size() % bench::locations),
                                       message.data()};
    time_hops(samples, [&] {
      stream.launch_cooperative({2, 256}, kernel);
      stream.synchronize();
    });
    bench::require(std::memcmp(message.data(), &expected, sizeof expected) == 0,
                   "the message came back changed");
  };
  return bench::interleave(3s, perch, std::ref(baseline)).at(0.5);
}

// Times calls that pass through that many kernels. A PingPong replies once the first word has reached `hops`.
void time_calls_through(const auto& kernel, std::uint32_t kernels, bench::Samples& samples) {
  bench::time_calls<bench::Paced>(
      samples, bench::calls_per_round,
      [&](std::uint32_t call) { return message_from<Message64>(hops + 1 - kernels, call); },
      [&](const Message64& request) { return kernel.call(request); },
      [](std::uint32_t call, const Message64& reply) {
        return reply == message_from<Message64>(hops + 1, call);
      });
}

// Returns inactive kernels, each of which has a route to the next.
template <Ordering Order>
auto spawn_chain(std::size_t count) {
  using Handler = PingPong<16, Order>;
  const perch::Device device;
  std::vector<perch::Kernel<Handler>> chain;
  while (chain.size() < count)
    chain.push_back(device.spawn("stage " + std::to_string(chain.size()), Handler{}));
  for (std::size_t at = 0; at + 1 < count; ++at)
    chain[at].call(perch::Router(device).route<Message64, Message64>(chain[at], chain[at + 1]));
  for (const auto& kernel : chain) kernel.deactivate();
  return chain;
}

// The first kernel of a chain has a route to another, and the second has a route from another.
template <std::size_t Called>
bench::Figures call_k2k() {
  const auto chain = spawn_chain<Ordering::ReleaseAcquire>(2);
  const auto plain =
      perch::Device().spawn("plain", WithoutK2k{}, perch::LaunchOptions{}.without_auto_activate());
  const auto side = [](const auto& kernel) {
    return [&kernel](bench::Samples& samples) {
      const bench::ScopedActivation active(kernel);
      time_calls_through(kernel, 1, samples);
    };
  };
  return bench::interleave(3s, side(chain[Called]), side(plain)).at(0.5);
}

// Compares calls to a busy kernel with calls to an idle one. `while_busy` runs a function during some K2K
// traffic, and returns whether that outlasted it. The pauses let the kernel stop expecting the host, and
// cover every phase of its polling.
bench::Figures busy_against_idle(const std::function<void(std::uint32_t)>& call,
                                 const std::function<bool(const std::function<void()>&)>& while_busy) {
  const auto time_calls = [&](bench::Samples& samples) {
    for (std::uint32_t index = 0; index < 40; ++index) {
      bench::spin_until(bench::Clock::now() + 100us + 3us * index);
      samples.push_back(bench::microseconds_of([&] { call(index); }));
    }
  };
  const auto busy = [&](bench::Samples& samples) {
    bench::Samples round;
    if (while_busy([&] { time_calls(round); })) samples.insert(samples.end(), round.begin(), round.end());
  };
  const bench::Comparison samples = bench::interleave(3s, busy, time_calls);
  bench::require(!samples.perch.empty(), "the traffic always ended before the calls");
  return samples.at(0.5);
}

// The traffic is one message that goes back and forth between the called kernel and another.
bench::Figures call_k2k_busy() {
  const auto pair = spawn_chain<Ordering::ReleaseAcquire>(2);
  const bench::ScopedActivation first(pair[0]);
  const bench::ScopedActivation second(pair[1]);
  pair[1].call(perch::Router(perch::Device()).route<Message64, Message64>(pair[1], pair[0]));
  const auto call = [&](std::uint32_t seed) {
    bench::require(
        pair[0].call(message_from<Message64>(hops, seed)) == message_from<Message64>(hops + 1, seed),
        "a call gave a wrong answer");
  };
  return busy_against_idle(call, [&](const auto& time_calls) {
    auto reply = pair[0].call_async(message_from<Message64>(0));
    time_calls();
    const bool is_busy = !reply.ready();
    bench::require(reply.get() == message_from<Message64>(hops + 1), "the message came back changed");
    return is_busy;
  });
}

template <Ordering Order>
bench::Figures pipeline() {
  const auto chain = spawn_chain<Order>(3);
  raw::GraphRequest graph(16, 3);
  const auto perch = [&](bench::Samples& samples) {
    const bench::ScopedActivation first(chain[0]);
    const bench::ScopedActivation second(chain[1]);
    const bench::ScopedActivation third(chain[2]);
    time_calls_through(chain[0], 3, samples);
  };
  const auto baseline = [&](bench::Samples& samples) {
    bench::time_additions(samples, 16, 3,
                          [&](std::span<const std::uint32_t> request) { return graph.call(request); });
  };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

bench::Figures hop_in_a_cluster() {
  using Handler = PingPong<4, Ordering::MessageOnly>;
  const perch::Device device;
  const auto pair = device.spawn(
      "pair", Handler{}, perch::LaunchOptions{}.with_k2k(true).with_grid_size(2).with_cluster_size(2));
  for (std::size_t block = 0; block < 2; ++block)
    pair.block(block).call(
        perch::Router(device).address<Handler::Message, Handler::Message>("pair").block(block ^ 1U));
  perch::DeviceBuffer<std::uint32_t> counts(device, 2);
  const raw::Stream stream = raw::make_stream();
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {2, 1, 1};
  const cudaLaunchConfig_t config{2, 1, 0, stream.get(), &cluster, 1};

  const auto perch = [&](bench::Samples& samples) {
    const bench::ScopedActivation active(pair);
    time_ping_pong(pair, samples);
  };
  const auto baseline = [&](bench::Samples& samples) {
    zero(counts, stream);
    time_hops(samples, [&] {
      raw::check(cudaLaunchKernelEx(&config, ping_pong_in_a_cluster, counts.data()));
      raw::check(cudaStreamSynchronize(stream.get()));
    });
    bench::require(word_at(counts.data()) == hops / 2, "the baseline lost count");
  };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

// Each message is passed to another block until it has no hops left. Then its value is added to the sum.
struct AllToAll {
  struct Message {
    std::uint64_t value;
    std::uint32_t hops_left, stride;
  };
  using Accepts = perch::Messages<Message>;
  static constexpr auto scope = perch::Scope::Thread;
  static constexpr unsigned max_sends = 1;
  static constexpr unsigned max_block_size = 256;
  std::uint64_t* sum;

  PERCH_DEVICE void operator()(perch::Context<AllToAll>& ctx, Message message) const {
    const auto blocks = static_cast<std::uint32_t>(ctx.grid_size());
    const std::uint32_t next = (static_cast<std::uint32_t>(ctx.block_rank()) + message.stride) % blocks;
    if (message.hops_left == 0)
      perch::AtomicRef(*sum).fetch_add(message.value);
    else
      ctx.send(ctx.self<Message>().block(next),
               {message.value + 1, message.hops_left - 1, message.stride + 1});
  }
};

// An AllToAll kernel with a block on each multiprocessor.
class AllToAllTraffic {
 public:
  AllToAllTraffic() {
    perch::Router(device_).route<AllToAll::Message>("all-to-all", "all-to-all");
    for (std::uint32_t at = 0; at < blocks_ * messages_per_block; ++at)
      messages_.push_back({0, hops_per_message, at % messages_per_block});
  }

  [[nodiscard]] const perch::Kernel<AllToAll>& kernel() const { return kernel_; }
  [[nodiscard]] std::uint64_t hops_in_a_run() const { return messages_.size() * hops_per_message; }

  void start() {
    kernel_.send_batch(messages_);
    expected_ += hops_in_a_run();
  }
  void call_first_block() {
    kernel_.block(0).call(AllToAll::Message{1, 0, 0});
    ++expected_;
  }
  // Returns whether the sum shows that every message so far has made all its hops, once each.
  [[nodiscard]] bool has_ended() {
    std::array<std::uint64_t, 1> total{};
    stream_.copy(sum_, total);
    stream_.synchronize();
    return total[0] == expected_;
  }

 private:
  static constexpr std::uint32_t messages_per_block = 96;
  static constexpr std::uint32_t hops_per_message = 4000;

  perch::Device device_;
  unsigned blocks_ = device_.info().multiprocessors;
  perch::Stream stream_{device_};
  perch::DeviceBuffer<std::uint64_t> sum_{device_, 1};
  perch::Kernel<AllToAll> kernel_ =
      device_.spawn("all-to-all", AllToAll{sum_.data()},
                    perch::LaunchOptions::multi_block(blocks_, 256).with_k2k(true).with_inbox_capacity(128));
  std::vector<AllToAll::Message> messages_;
  std::uint64_t expected_ = 0;
};

bench::Figures rate() {
  AllToAllTraffic traffic;
  const perch::Device device;
  raw::FetchAddBaseline fetch_adds(device);
  const auto perch = [&](bench::Samples& samples) {
    traffic.kernel().activate();
    const double microseconds = bench::microseconds_of([&] {
      traffic.start();
      traffic.kernel().wait_idle();
    });
    samples.push_back(static_cast<double>(traffic.hops_in_a_run()) / microseconds / 1000);
    traffic.kernel().deactivate();
    bench::require(traffic.has_ended(), "a message was lost or repeated");
  };
  const auto baseline = [&](bench::Samples& samples) { samples.push_back(fetch_adds.billions_a_second()); };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

bench::Figures call_k2k_all_to_all() {
  AllToAllTraffic traffic;
  const auto call = [&](std::uint32_t /*index*/) { traffic.call_first_block(); };
  return busy_against_idle(call, [&](const auto& time_calls) {
    traffic.start();
    time_calls();
    const bool is_busy = !traffic.has_ended();
    traffic.kernel().wait_idle();
    bench::require(traffic.has_ended(), "a message was lost or repeated");
    return is_busy;
  });
}

const bool registered =
    bench::add_row("k2k_hop", "ns", bench::at_most(3.7), hop<Ordering::ReleaseAcquire>) &&
    bench::add_row("k2k_hop_bare", "ns", bench::at_most(2.1), hop<Ordering::MessageOnly>) &&
    // HIP has no clusters.
    (perch::backend_name() != "cuda" ||
     bench::add_row("k2k_hop_cluster", "ns", bench::at_most(3.5), hop_in_a_cluster)) &&
    bench::add_row("k2k_rate", "G/s", bench::at_least(1.25), rate) &&
    bench::add_row("channel_hop", "ns", bench::at_most(1.35), channel_hop<1>) &&
    bench::add_row("channel_hop_one_thread", "ns", {}, channel_hop<16>) &&
    bench::add_row("call_k2k", "us", bench::at_most(1.2), call_k2k<0>) &&
    bench::add_row("call_k2k_receiver", "us", {}, call_k2k<1>) &&
    bench::add_row("call_k2k_busy", "us", {}, call_k2k_busy) &&
    bench::add_row("call_k2k_all_to_all", "us", {}, call_k2k_all_to_all) &&
    bench::add_row("pipeline", "us", bench::at_most(0.75), pipeline<Ordering::ReleaseAcquire>) &&
    bench::add_row("pipeline_bare", "us", bench::at_most(0.55), pipeline<Ordering::MessageOnly>);

}  // namespace
