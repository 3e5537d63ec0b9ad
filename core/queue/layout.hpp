// Lays out one block's queues in host memory. This is a pure function of options that have been validated.
#pragma once

#include <algorithm>

#include "core/support/packer.hpp"
#include "perch/detail/protocol/sizes.hpp"
#include "perch/launch_options.hpp"

namespace perch::detail {

[[nodiscard]] inline wire::QueueLayout lay_out_queues(const ProtocolSizes& sizes,
                                                      const LaunchOptions& options, bool may_extend_packets) {
  const std::size_t inputs = options.input_queue_capacity;
  const std::size_t outputs = options.output_queue_capacity;
  wire::QueueLayout layout{};
  layout.input_capacity = narrow(inputs);
  layout.output_capacity = narrow(outputs);
  layout.max_span_bytes = narrow(options.max_message_size.value_or(0));
  layout.message_stride = wire::stride_for(sizes.accepts_span ? layout.max_span_bytes : sizes.message_bytes);
  layout.reply_stride =
      wire::stride_for(std::max(sizes.reply_bytes, sizes.returns_span ? layout.max_span_bytes : 0));

  const std::size_t replies = sizes.reply_bytes > 0 ? outputs : 0;
  std::uint32_t completion_bytes = sizes.completion_words * std::uint32_t{sizeof(std::uint64_t)};
  layout.completions = wire::completions_offset;
  if (sizes.has_long_replies) {
    // A large payload slot starts on a cache line, so that a reply crosses the bus in whole lines.
    const std::uint32_t alignment =
        layout.reply_stride >= 512 ? alignof(wire::Doorbell) : wire::max_alignment;
    const std::uint32_t offset = wire::payload_offset(sizes.completion_words);
    layout.completions += wire::round_up(offset, alignment) - offset;
    completion_bytes = wire::round_up(offset + layout.reply_stride, alignment);
  }
  layout.completion_stride = completion_bytes / sizeof(std::uint64_t);
  if (may_extend_packets) {
    layout.extension_words = std::min(sizes.extension_words,
                                      sizes.accepts_span ? extension_words_for(layout.max_span_bytes) : ~0U);
  }

  Packer packer(layout.completions + outputs * completion_bytes, alignof(wire::Doorbell));
  layout.headers = packer.place(inputs * sizeof(wire::Header));
  layout.messages = packer.place(inputs * layout.message_stride);
  layout.outcomes = packer.place(replies * sizeof(wire::Outcome));
  layout.replies = packer.place(replies * layout.reply_stride);
  layout.extension = packer.place(layout.extension_words * sizeof(std::uint64_t));
  layout.bytes = packer.end();
  return layout;
}

}  // namespace perch::detail
