// Writes messages to one block's input ring and doorbell, and reads replies from its output ring and
// completion slots.
#include "core/queue/mailbox.hpp"

#include <mutex>

#include "core/driver.hpp"
#include "core/support/packer.hpp"

namespace perch::detail {
namespace {

// Counts the leading outcomes that are plain successes. Usually all are, which a loop without an exit finds
// fastest.
std::size_t successes(std::span<const wire::Outcome> outcomes) {
  std::uint64_t any = 0;
  for (const wire::Outcome outcome : outcomes) any |= outcome.bits;
  if (any == 0) return outcomes.size();
  return static_cast<std::size_t>(std::ranges::find_if(outcomes, &wire::Outcome::bits) - outcomes.begin());
}

}  // namespace

Mailbox::Mailbox(const MailboxConfig& config, std::byte* memory)
    : config_(config),
      memory_(memory),
      calls_(config.layout.output_capacity),
      reservations_(config.sizes.reply_bytes > 0 ? config.layout.output_capacity : 0) {}

// ---- Sending ----

std::size_t Mailbox::input_space(std::size_t wanted) {
  const std::uint32_t capacity = config_.layout.input_capacity;
  const std::uint64_t sent = sent_.load(std::memory_order::relaxed);
  wanted = std::min<std::size_t>(wanted, capacity - input_slot_);
  if (sent + wanted - cached_handled_ > std::min<std::uint64_t>(capacity, wire::flag_period)) {
    cached_handled_ = handled();
  }
  return std::min<std::size_t>(wanted, capacity - (sent - cached_handled_));
}

std::size_t Mailbox::output_space(std::size_t wanted) {
  const std::uint32_t capacity = config_.layout.output_capacity;
  const std::uint64_t reserved = reserved_.load(std::memory_order::relaxed);
  wanted = std::min<std::size_t>(wanted, capacity - output_slot_);
  if (reserved + wanted - cached_taken_ > capacity) cached_taken_ = taken();
  return std::min<std::size_t>(wanted, capacity - (reserved - cached_taken_));
}

Progress Mailbox::enqueue(const BatchDesc& batch, std::size_t done, Fill fill) {
  const wire::QueueLayout& layout = config_.layout;
  const std::uint32_t type = batch.type;
  const bool replies = config_.signatures[type].reply.bytes > 0;
  std::size_t count = input_space(batch.count);
  if (count == 0) return {Status::InputFull};
  if (replies) count = output_space(count);
  if (count == 0) return {Status::OutputFull, 0, cached_taken_};

  wire::Header* const headers = at<wire::Header>(layout.headers) + input_slot_;
  __builtin_prefetch(headers, 1);
  fill({message_at(input_slot_), layout.message_stride, count, batch.bytes, type}, done);
  const auto header = wire::Header::make(type, static_cast<std::uint32_t>(batch.bytes),
                                         replies ? wire::ReplyMode::OutputRing : wire::ReplyMode::None);
  if (replies) {
    const std::uint32_t slot = output_slot_;
    for (std::size_t i = 0; i < count; ++i) headers[i] = header.to(slot + static_cast<std::uint32_t>(i));
    reservations_[slot] = {sent_.load(std::memory_order::relaxed), static_cast<std::uint32_t>(count), type};
    output_slot_ = wire::slot_after(slot, count, layout.output_capacity);
    reserved_.store(reserved_.load(std::memory_order::relaxed) + count, std::memory_order::release);
  } else {
    std::fill_n(headers, count, header);
  }
  publish(count, count == 1 && write_packet(headers[0], {message_at(input_slot_), batch.bytes}));
  return {Status::Ok, 0, count};
}

// The search starts at the slot that was used last, which a thread that makes one call after another finds
// free and cached.
std::optional<std::uint32_t> Mailbox::free_call_slot() {
  for (std::size_t tries = 0; tries < calls_.size(); ++tries) {
    const CallState state = calls_[call_slot_].state.load(std::memory_order::acquire);
    if (state == CallState::Free || (state == CallState::Abandoned && is_complete(call_slot_)))
      return call_slot_;
    call_slot_ = wire::slot_after(call_slot_, 1, config_.layout.output_capacity);
  }
  return std::nullopt;
}

Progress Mailbox::enqueue_call(std::span<const std::byte> message, Ticket& ticket) {
  if (input_space(1) == 0) return {Status::InputFull};
  const std::optional<std::uint32_t> slot = free_call_slot();
  if (!slot) return {Status::OutputFull, 0, calls_made_};
  ++calls_made_;
  Call& call = calls_[*slot];
  call.state.store(CallState::Waiting, std::memory_order::relaxed);
  const auto flag = static_cast<std::uint8_t>(call.flag.load(std::memory_order::relaxed) ^ 1U);
  call.flag.store(flag, std::memory_order::relaxed);
  ticket.slot = *slot;
  ticket.message = sent_.load(std::memory_order::relaxed);

  const bool is_inline = config_.signatures[ticket.type].reply.fits(wire::max_packet_bytes);
  const auto header =
      wire::Header::make(ticket.type, static_cast<std::uint32_t>(message.size()),
                         is_inline ? wire::ReplyMode::Completion : wire::ReplyMode::PayloadSlot)
          .to(*slot, flag);
  std::ranges::copy(message, message_at(input_slot_));
  at<wire::Header>(config_.layout.headers)[input_slot_] = header;
  publish(1, write_packet(header, message));
  // Prefetching the next call's slot keeps its stores from delaying those to the doorbell. This much takes
  // less time than the reply does.
  constexpr std::size_t most_prefetched_bytes = 4096;
  for (std::size_t byte = 0; byte < std::min(message.size(), most_prefetched_bytes); byte += 64)
    __builtin_prefetch(message_at(input_slot_) + byte, 1);
  __builtin_prefetch(at<wire::Header>(config_.layout.headers) + input_slot_, 1);
  return {Status::Ok, 0, 1};
}

// Copies the next message to the doorbell as an LL packet, if the protocol allows that.
bool Mailbox::write_packet(wire::Header header, std::span<const std::byte> message) {
  const std::uint64_t published = sent_.load(std::memory_order::relaxed) + 1;
  const std::uint64_t flag = published % wire::flag_period;
  if (flag == packet_flag_ || published - cached_handled_ > wire::flag_period) return false;
  packet_flag_ = flag;
  if (message.size() > wire::max_packet_bytes)
    header.bits |= write_extension(message, flag) ? wire::Header::extended : wire::Header::in_ring;
  // The words are written backwards, so that the tail's cache line is written last.
  std::uint64_t* const words = &doorbell().words[wire::Doorbell::packet_word];
  for (std::size_t word = config_.sizes.doorbell_words - 1; word > 0; --word)
    std::atomic_ref(words[word])
        .store(wire::encode_word(message, word - 1, flag), std::memory_order::relaxed);
  std::atomic_ref(words[0]).store(wire::flagged(header.bits, flag), std::memory_order::relaxed);
  return true;
}

// Copies the part of a message that the doorbell cannot hold to the extension, if it can go there.
bool Mailbox::write_extension(std::span<const std::byte> message, std::uint64_t flag) {
  const std::span words(at<std::uint64_t>(config_.layout.extension), config_.layout.extension_words);
  if (extension_words_for(narrow(message.size())) > words.size() || flag == extension_flag_) return false;
  extension_flag_ = flag;
  for (std::size_t word = 0; word < words.size(); ++word) {
    std::atomic_ref(words[word])
        .store(wire::encode_word(message, wire::max_packet_words - 1 + word, flag),
               std::memory_order::relaxed);
  }
  return true;
}

void Mailbox::publish(std::size_t count, bool with_packet) {
  const std::uint64_t published = sent_.load(std::memory_order::relaxed) + count;
  // This store comes before the tail, so that no thread sees more messages handled than sent.
  sent_.store(published, std::memory_order::release);
  if (!is_held_) [[likely]]
    write_doorbell(wire::Doorbell::tail_word, wire::tail_value(published, with_packet));
  input_slot_ = wire::slot_after(input_slot_, count, config_.layout.input_capacity);
  if (send_times_) [[unlikely]]
    send_times_->note(published - count, published);
}

void Mailbox::write_doorbell(std::size_t word, std::uint64_t value) {
  std::atomic_ref(doorbell().words[word]).store(value, std::memory_order::release);
  if (config_.wakes_blocks) driver::wake(doorbell().wake_word);
}

void Mailbox::mark_hold() {
  marks_.push_back(sent());
  is_held_ = true;
}

void Mailbox::release_holds(std::uint64_t count) {
  for (; holds_released_ < count; ++holds_released_) marks_.pop_front();
  is_held_ = !marks_.empty();
  write_doorbell(wire::Doorbell::tail_word, wire::tail_value(is_held_ ? marks_.front() : sent(), false));
}

void Mailbox::withdraw_packet() {
  std::atomic_ref(doorbell().words[wire::Doorbell::tail_word]).fetch_and(~wire::tail_value(0, true));
}

// ---- Receiving ----

bool Mailbox::may_have_reply() const {
  const std::uint64_t awaited = awaited_.load(std::memory_order::relaxed);
  return pending_replies() > 0 &&
         (receivers_handled_.load(std::memory_order::relaxed) > awaited || handled() > awaited);
}

// Counts the reserved replies that are ready. It reads the block's status only if the cached count is too
// low.
std::size_t Mailbox::ready_replies(const ReplyReservation& reservation) {
  std::uint64_t seen = receivers_handled_.load(std::memory_order::relaxed);
  if (seen < reservation.message + reservation.count)
    receivers_handled_.store(seen = handled(), std::memory_order::relaxed);
  return std::clamp<std::uint64_t>(seen, reservation.message, reservation.message + reservation.count) -
         reservation.message;
}

Progress Mailbox::take(std::uint64_t types, std::size_t most, bool takes_failure, Drain drain) {
  if (pending_replies() == 0) return {Status::NoReply};
  const wire::QueueLayout& layout = config_.layout;
  const ReplyReservation reservation = reservations_[take_slot_];
  const std::size_t ready = std::min(most, ready_replies(reservation));
  if (ready == 0) {
    awaited_.store(reservation.message, std::memory_order::relaxed);
    return {Status::NoReply};
  }

  wire::Outcome* const outcomes = at<wire::Outcome>(layout.outcomes) + take_slot_;
  const wire::Outcome outcome = outcomes[0];
  const TypeInfo reply = config_.signatures[reservation.type].reply;
  std::uint32_t count = 1;
  if (outcome.failed()) {
    if (!takes_failure) return {Status::NoReply};
    if (!config_.sizes.returns_span) outcomes[0] = {};
  } else {
    if ((types >> reservation.type & 1U) == 0) return {Status::WrongType};
    if (!reply.is_span) count = static_cast<std::uint32_t>(successes({outcomes, ready}));
    drain({reply_at(take_slot_), layout.reply_stride, count, reply.is_span ? outcome.value() : reply.bytes,
           reservation.type});
  }

  take_slot_ = wire::slot_after(take_slot_, count, layout.output_capacity);
  if (count < reservation.count)
    reservations_[take_slot_] = {reservation.message + count, reservation.count - count, reservation.type};
  taken_.store(taken_.load(std::memory_order::relaxed) + count, std::memory_order::release);
  // While replies stream in, the next one is already there, and these misses can overlap the caller's work.
  __builtin_prefetch(at<wire::Outcome>(layout.outcomes) + take_slot_);
  __builtin_prefetch(reply_at(take_slot_));
  return outcome.failed() ? outcome.why() : Progress{Status::Ok, 0, count};
}

std::uint64_t Mailbox::unread() {
  const std::scoped_lock lock(receivers);
  std::uint64_t ready = 0;
  for (const std::uint64_t all = pending_replies(); ready < all;) {
    const ReplyReservation& reservation = reservations_[(take_slot_ + ready) % reservations_.size()];
    const std::size_t count = ready_replies(reservation);
    ready += count;
    if (count < reservation.count) break;
  }
  return ready;
}

// ---- Calls ----

bool Mailbox::is_complete(std::uint32_t slot) const {
  const std::uint64_t flag = wire::flagged(0, calls_[slot].flag.load(std::memory_order::relaxed));
  std::uint64_t* const words = completion(slot);
  const auto differs = [&](std::size_t word) {
    return std::atomic_ref(words[word]).load(std::memory_order::acquire) ^ flag;
  };
  // A completion slot usually spans at most two cache lines, and reading both ends first overlaps the two
  // misses.
  const std::size_t last = config_.sizes.completion_words - 1;
  std::uint64_t differences = differs(0) | differs(last);
  if (wire::flag_of(differences) != 0) return false;
  for (std::size_t word = 1; word < last; ++word) differences |= differs(word);
  return wire::flag_of(differences) == 0;
}

Progress Mailbox::collect(const Ticket& ticket, Drain drain) {
  if (!is_complete(ticket.slot)) return {Status::NoReply};
  std::uint64_t completed = completed_.load(std::memory_order::relaxed);
  while (!config_.forwards && completed <= ticket.message &&
         !completed_.compare_exchange_weak(completed, ticket.message + 1)) {
  }

  std::uint64_t* const words = completion(ticket.slot);
  const wire::Outcome outcome{std::atomic_ref(words[0]).load(std::memory_order::relaxed)};
  const TypeInfo reply = config_.signatures[ticket.type].reply;
  if (!outcome.failed()) {
    std::byte* const payload =
        reinterpret_cast<std::byte*>(words) + wire::payload_offset(config_.sizes.completion_words);
    const bool is_inline = reply.fits(wire::max_packet_bytes);
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init)
    std::array<std::byte, wire::reply_buffer_bytes> body;
    if (is_inline) wire::decode_words({words + 1, wire::packet_words(reply.bytes) - 1}, body.data());
    drain({is_inline ? body.data() : payload, 0, 1, reply.is_span ? outcome.value() : reply.bytes,
           ticket.type});
  }
  calls_[ticket.slot].state.store(CallState::Free, std::memory_order::release);
  return outcome.failed() ? outcome.why() : Progress{Status::Ok, 0, 1};
}

// ---- Status ----

std::uint64_t Mailbox::handled() const {
  return std::max(read(&wire::BlockStatus::handled), completed_.load(std::memory_order::acquire));
}

bool Mailbox::has_open_call() const {
  for (std::uint32_t slot = 0; slot < calls_.size(); ++slot) {
    if (!is_complete(slot)) return true;
  }
  return false;
}

std::vector<wire::ReplyToken> Mailbox::forwarded_calls() const {
  std::vector<bool> is_unhandled(calls_.size());
  for (std::uint64_t message = handled(); message < sent(); ++message) {
    const wire::Header header =
        at<wire::Header>(config_.layout.headers)[message % config_.layout.input_capacity];
    if (header.is_call()) is_unhandled[header.reply_slot()] = true;
  }
  std::vector<wire::ReplyToken> tokens;
  for (std::uint32_t slot = 0; slot < calls_.size(); ++slot) {
    if (is_unhandled[slot] || is_complete(slot)) continue;
    tokens.push_back(wire::ReplyToken::make(reinterpret_cast<std::uintptr_t>(completion(slot)),
                                            config_.sizes.completion_words, calls_[slot].flag, 0,
                                            wire::ReplyToken::Place::Completion));
  }
  return tokens;
}

void Mailbox::for_each_unhandled(FunctionRef<void(std::uint32_t, std::span<const std::byte>)> visit) const {
  for (std::uint64_t message = handled(); message < sent(); ++message) {
    const std::size_t slot = message % config_.layout.input_capacity;
    const wire::Header header = at<wire::Header>(config_.layout.headers)[slot];
    visit(header.type(), {message_at(slot), header.bytes()});
  }
}

}  // namespace perch::detail
