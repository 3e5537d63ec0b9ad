// Cases for stream-ordered buffers, in streams, in graphs and in the application's captures.
#include <optional>

#include "foreign.hpp"
#include "graph_support.hpp"

namespace conformance {
namespace {

// A shared build counts all of a GPU's memory, and so also the 256 MiB that the pool may keep.
bool has_grown_by_less(std::size_t before, std::size_t bytes) {
  const bool counts_pool = PERCH_CONFORMANCE_SHARED != 0 && perch::backend_name() != "kokkos";
  return own_device_bytes() < before + bytes + (counts_pool ? 256U << 20U : 0);
}

class StreamBuffers : public DigitsTest {
 protected:
  // Appends a digit to the word by way of a buffer, which it drops at once.
  std::uint64_t* append_through_buffer(perch::Stream& on, std::uint64_t digit, std::size_t count = 1000) {
    perch::StreamBuffer<std::uint64_t> temporary(on, count);
    on.copy(word, temporary.span().last(1));
    on.launch({}, AppendDigit{&temporary.span().back(), digit});
    on.copy(temporary.span().last(1), word);
    return temporary.data();
  }
};

CASE_F(StreamBuffers, AreMadeAndDroppedAheadOfTheWorkThatUsesThem, "DEV-8") {
  append_through_buffer(stream, 1);
  stream.synchronize();
  Gate gate;
  if (launches_block()) gate.open();
  stream.launch({}, gate.handler());
  for (const std::uint64_t digit : {2U, 3U, 4U}) append_through_buffer(stream, digit);
  EXPECT_TRUE(launches_block() || !stream.done());
  gate.open();
  EXPECT_EQ(take_word(), 1234U);
}

CASE_F(StreamBuffers, MoveMayBeEmptyAndOutliveTheirStream, "DEV-8") {
  perch::StreamBuffer<std::uint64_t> buffer(stream, 0);
  EXPECT_TRUE(buffer.empty());
  EXPECT_EQ(buffer.data(), nullptr);
  {
    perch::Stream own(device);
    perch::StreamBuffer<std::uint64_t> first(own, 1);
    own.copy(word, first);
    own.launch({}, AppendDigit{first.data(), 5});
    buffer = std::move(first);
  }
  EXPECT_EQ(buffer.size(), 1U);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 128, 0U);
  stream.copy(buffer, word);
  EXPECT_EQ(take_word(), 5U);
}

CASE_F(StreamBuffers, ServeOtherStreamsAndThreads, "DEV-8") {
  const ForeignStream native = foreign_stream();
  perch::Stream borrowed = perch::Stream::borrow(device, native.get());
  perch::CoherentBuffer<std::uint64_t> words(device, 3);
  in_parallel(3, [&](unsigned thread) {
    perch::Stream other(device);
    for (std::uint64_t digit = 1; digit <= 9; ++digit) {
      perch::StreamBuffer<std::uint64_t> temporary(borrowed, 1);
      borrowed.copy(words.span().subspan(thread, 1), temporary);
      other.wait(borrowed.record());
      other.launch({}, AppendDigit{temporary.data(), digit});
      borrowed.wait(other.record());
      borrowed.copy(temporary, words.span().subspan(thread, 1));
    }
  });
  borrowed.synchronize();
  EXPECT_EQ(std::ranges::count(words, 123456789U), 3);
}

// On a GPU the buffers add up to more than the device has.
CASE_F(StreamBuffers, GiveTheirMemoryBackAndLeaveResidentKernelsAlone, "DEV-8 LEA-4") {
  const std::size_t bytes = rounds(1U << 20U, 1U << 27U);
  const auto kernel = spawn_sequencer(small_options.with_lease(1h));
  kernel.call(0U);
  const std::uint64_t leases = settled_leases(kernel);
  const std::size_t before = own_device_bytes();
  const std::uint32_t count = rounds(20, static_cast<std::uint32_t>(2 * device.info().memory_bytes / bytes));
  for (std::uint32_t made = 0; made < count; ++made)
    EXPECT_EQ(perch::StreamBuffer<std::byte>(stream, bytes).size(), bytes);
  kernel.call(1U);
  EXPECT_TRUE(launches_block() || kernel.metrics().leases == leases);
  stream.synchronize();
  EXPECT_TRUE(has_grown_by_less(before, bytes));
}

CASE_F(StreamBuffers, InAGraphShareMemoryOnlyOneAfterAnother, "DEV-9") {
  perch::StreamBuffer<std::uint64_t> kept;
  std::optional<perch::Graph> graph(std::in_place, device, [&](perch::Stream& recording) {
    kept = {recording, 1};
    recording.copy(word, kept);
    const std::uint64_t* const first = append_through_buffer(recording, 1);
    EXPECT_EQ(append_through_buffer(recording, 2, 1), first);
    EXPECT_NE(append_through_buffer(recording, 3, 2000), first);
  });
  EXPECT_EQ(take_word(), 0U);
  perch::Stream other(device);
  stream.replay(*graph);
  other.replay(*graph);
  graph.reset();
  EXPECT_EQ(take_word(), 123'123U);
  stream.copy(kept, word);
  EXPECT_EQ(take_word(), 123U);
}

CASE_F(StreamBuffers, WorkInTheApplicationsCaptureAndMayBeDroppedDuringOne, "DEV-9 STR-8") {
  constexpr std::size_t bytes = 1U << 20U;
  const std::size_t before = own_device_bytes();
  perch::StreamBuffer<std::byte> earlier(stream, bytes);
  const std::function<void()> replay = foreign_graph(stream.native(), [&](perch::NativeStream native) {
    perch::Stream borrowed = perch::Stream::borrow(device, native);
    append_through_buffer(borrowed, 1);
    earlier = {};
    append_through_buffer(borrowed, 2);
  });
  EXPECT_EQ(take_word(), 0U);
  replay();
  replay();
  EXPECT_EQ(take_word(), 1212U);
  EXPECT_TRUE(has_grown_by_less(before, bytes));
}

CASE_F(StreamBuffers, ThatCannotBeMadeAreRefused, "DEV-10") {
  using Doubles = perch::StreamBuffer<double>;
  for (const std::size_t count : {device.info().memory_bytes / 4, (std::size_t{1} << 61U) + 1}) {
    const std::string number = std::to_string(count);
    EXPECT_TRUE(refuses(Status::OutOfMemory, {number, "8 bytes"}, [&] { return Doubles(stream, count); }));
    EXPECT_TRUE(refuses(Status::OutOfMemory, {number}, [&] {
      return perch::Graph(device, [&](perch::Stream& recording) { const Doubles buffer(recording, count); });
    }));
  }
  std::optional<perch::Stream> finished;
  const perch::Graph graph(device, [&](perch::Stream& recording) {
    finished.emplace(std::move(recording));
    // NOLINTNEXTLINE(bugprone-use-after-move)
    EXPECT_TRUE(refuses(Status::InvalidState, {"moved from"}, [&] { return Doubles(recording, 1); }));
  });
  EXPECT_TRUE(refuses(Status::InvalidState, {"finished"}, [&] { return Doubles(*finished, 1); }));
  append_through_buffer(stream, 1);
  EXPECT_EQ(take_word(), 1U);
}

}  // namespace
}  // namespace conformance
