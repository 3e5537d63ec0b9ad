// Tests the layout of queues and shared memory, over seeded random kernels.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <utility>
#include <vector>

#include "core/kernel/layout.hpp"
#include "core/queue/layout.hpp"

namespace perch::detail {
namespace {

struct Sample {
  std::vector<Signature> signatures;
  LaunchOptions options;
};

Sample random_kernel(std::mt19937& random) {
  const auto up_to = [&](std::uint32_t most) { return 1 + static_cast<std::uint32_t>(random() % most); };
  const auto size = [&] { return up_to(1U << up_to(16)); };
  const auto type_info = [&] { return up_to(4) == 1 ? TypeInfo{up_to(16), true} : TypeInfo{size(), false}; };
  Sample sample;
  for (std::uint32_t types = up_to(3); types > 0; --types)
    sample.signatures.push_back({type_info(), up_to(4) == 1 ? TypeInfo{} : type_info()});
  sample.options =
      LaunchOptions::single_block(up_to(1024))
          .with_input_queue_capacity(size())
          .with_output_queue_capacity(size())
          .with_shared_memory(up_to(20'000))
          .with_max_message_size(std::max(ProtocolSizes(sample.signatures).message_bytes, size()));
  return sample;
}

// Each area is an offset and a length.
void expect_in_order(const std::vector<std::pair<std::size_t, std::size_t>>& areas, std::size_t end) {
  std::size_t free_from = 0;
  for (const auto& [offset, bytes] : areas) {
    ASSERT_GE(offset, free_from);
    ASSERT_EQ(offset % wire::max_alignment, 0U);
    free_from = offset + bytes;
  }
  ASSERT_LE(free_from, end);
}

TEST(Layout, QueueAreasAreAlignedAndApart) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000 && !HasFailure(); ++round) {
    const Sample sample = random_kernel(random);
    const ProtocolSizes sizes(sample.signatures);
    const wire::QueueLayout queue = lay_out_queues(sizes, sample.options, round % 2 == 0);
    const std::size_t in = queue.input_capacity;
    const std::size_t out = sizes.reply_bytes > 0 ? queue.output_capacity : 0;
    for (const auto& [message, reply] : sample.signatures) {
      ASSERT_GE(queue.message_stride, message.is_span ? queue.max_span_bytes : message.bytes);
      ASSERT_GE(queue.reply_stride, reply.is_span ? queue.max_span_bytes : reply.bytes);
    }
    expect_in_order({{wire::completions_offset, 0},
                     {queue.completions, std::size_t{8} * queue.output_capacity * queue.completion_stride},
                     {queue.headers, 8 * in},
                     {queue.messages, in * queue.message_stride},
                     {queue.outcomes, 8 * out},
                     {queue.replies, out * queue.reply_stride},
                     {queue.extension, std::size_t{8} * queue.extension_words}},
                    queue.bytes);
    ASSERT_GE(8 * queue.completion_stride,
              sizes.has_long_replies ? wire::payload_offset(sizes.completion_words) + queue.reply_stride
                                     : 8 * sizes.completion_words);
    ASSERT_TRUE(!sizes.has_long_replies || queue.completion_stride % 2 == 0);
  }
}

TEST(Layout, TwoQueuesTakeAtMostTwiceTheirMessagesAnd64BytesEach) {
  // A Mailbox keeps this much private state for each slot of the output queue.
  constexpr std::size_t private_bytes = 18;
  for (std::uint32_t bytes = 1; bytes <= wire::max_message_bytes; bytes += 1 + bytes / 100) {
    const std::array signatures{Signature{{bytes, false}, {bytes, false}}};
    for (const std::size_t capacity : {1U, 1000U}) {
      const LaunchOptions options =
          LaunchOptions{}.with_queue_capacity(capacity).with_max_message_size(bytes);
      ASSERT_LE(lay_out_queues(ProtocolSizes(signatures), options, true).bytes + capacity * private_bytes,
                2 * (capacity * (2 * bytes + 64) + 4096))
          << bytes;
    }
  }
}

TEST(Layout, ALongPacketHoldsItsLongestMessage) {
  for (std::uint32_t bytes = 1; bytes <= wire::max_long_packet_bytes + 1; ++bytes) {
    const std::array signatures{Signature{{bytes, false}, {}}};
    const ProtocolSizes sizes(signatures);
    const std::uint32_t body = (sizes.doorbell_words - 1 + sizes.extension_words) * wire::bytes_per_word;
    ASSERT_EQ(body >= bytes, bytes <= wire::max_long_packet_bytes) << bytes;
    ASSERT_LT(body, bytes + 2 * wire::bytes_per_word);
    ASSERT_EQ(lay_out_queues(sizes, LaunchOptions{}, false).extension_words, 0U);
    const wire::QueueLayout queue = lay_out_queues(sizes, LaunchOptions{}, true);
    ASSERT_EQ(queue.extension_words, sizes.extension_words);
    ASSERT_LE(queue.extension + std::size_t{8} * sizes.extension_words, queue.bytes);
  }
}

TEST(Layout, StagingBuffersShrinkToFitSharedMemory) {
  std::mt19937 random(2);
  for (int round = 0; round < 5000 && !HasFailure(); ++round) {
    const Sample sample = random_kernel(random);
    const ProtocolSizes sizes(sample.signatures);
    const wire::QueueLayout queue = lay_out_queues(sizes, sample.options, round % 2 == 0);
    const KernelDescriptor descriptor{nullptr, sample.signatures, static_cast<Scope>(random() % 4),
                                      1 + random() % 1000};
    const std::size_t available = sample.options.shared_memory_size + 2500 + random() % 50'000;
    const wire::SharedLayout shared = lay_out_shared("kernel", descriptor, sample.options, queue, available);
    const std::size_t staged = shared.stage_capacity;
    ASSERT_GE(staged, 1U);
    ASSERT_LE(staged, sample.options.block_size);
    ASSERT_LE(shared.bytes, available);
    if (queue.extension_words > 0) {
      ASSERT_EQ(shared.packet, shared.messages);
      ASSERT_LE(shared.packet + (wire::max_packet_words - 1 + queue.extension_words) * wire::bytes_per_word,
                shared.replies);
    }
    expect_in_order(
        {{sizeof(wire::BlockShared), descriptor.state_bytes},
         {shared.user, sample.options.shared_memory_size},
         {shared.headers, 8 * staged},
         {shared.outcomes, 8 * staged},
         {shared.messages, queue.message_stride <= longest_staged_message(descriptor.scope)
                               ? staged * queue.message_stride
                               : 0},
         {shared.replies, staged * wire::stride_for(sizes.staged_reply_bytes) + wire::max_packet_bytes}},
        shared.bytes);
  }
}

}  // namespace
}  // namespace perch::detail
