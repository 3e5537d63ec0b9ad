// See errands.hpp.
#include "mpi/errands.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include "core/immortal.hpp"

namespace perch::detail {
namespace {

// No word of an answer has this tag.
constexpr std::uint64_t unwritten = ~std::uint64_t{0};

using AnswerWords = std::array<std::uint64_t, std::size_t{2} * wire::max_duos>;

}  // namespace

void Errands::take_back(wire::Errand errand) {
  frontier_.remove_errand(errand);
  ++exchange().errands_back;
}

void Errands::write_own(wire::Errand errand, std::span<const std::uint64_t> words) {
  write_answer(errand, words);
  take_back(errand);
}

Origin Errands::send_on(wire::Errand errand) {
  if (const auto forwarded = open_.extract(errand.address())) return forwarded.mapped().origin;
  ++exchange().errands_out;
  frontier_.add_errand(errand);
  return {mesh_.rank(), errand};
}

wire::Errand Errands::stand_in_for(Origin origin) {
  const std::size_t count = origin.errand.words();
  auto words = runtime_.depot().lend<std::uint64_t>(MemoryKind::Coherent, count * sizeof(std::uint64_t));
  for (std::uint64_t& word : std::span(words.get(), count))
    std::atomic_ref(word).store(unwritten, std::memory_order::relaxed);
  const auto address = reinterpret_cast<std::uintptr_t>(words.get());
  open_.emplace(address, StandIn{origin, std::move(words)});
  return origin.errand.moved_to(address);
}

std::uint32_t Errands::ship() {
  if (open_.empty()) return 0;
  return static_cast<std::uint32_t>(std::erase_if(open_, [&](const auto& each) {
    const auto& [origin, words] = each.second;
    AnswerWords answer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (std::size_t at = 0; at < origin.errand.words(); ++at) {
      answer[at] = std::atomic_ref(words.get()[at]).load(std::memory_order::acquire);
      if (answer[at] == unwritten) return false;
    }
    mesh_.post(origin.rank, record::Answer{origin.errand}, std::span(answer).first(origin.errand.words()));
    return true;
  }));
}

void Errands::refuse(Origin origin) {
  if (origin.rank == mesh_.rank())
    write_own(origin.errand, no_answer(origin.errand));
  else
    mesh_.post(origin.rank, record::Answer{origin.errand}, no_answer(origin.errand));
}

void Errands::refuse_all() {
  ship();
  for (auto& [address, stand_in] : std::exchange(open_, {})) {
    refuse(stand_in.origin);
    leave_to_the_os(new std::shared_ptr(std::move(stand_in.words)));
  }
}

void Errands::take_answer(record::Reader reader) {
  const wire::Errand errand = reader.take<record::Answer>().errand;
  AnswerWords answer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::ranges::copy(reader.run(), reinterpret_cast<std::byte*>(answer.data()));
  write_own(errand, std::span(answer).first(errand.words()));
}

}  // namespace perch::detail
