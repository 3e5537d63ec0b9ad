// One kernel's part in K2K: its blocks' tables and Bulletins, its own rings, and the bundles that lead to and
// from it. perch/detail/link.hpp has the invariants.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "core/k2k/bundle.hpp"
#include "core/waiter.hpp"
#include "perch/address.hpp"

namespace perch::detail {

using Bundles = std::vector<std::shared_ptr<Bundle>>;

// One block's table, before it is written.
struct Table {
  // Where an outlet leads.
  struct Hop {
    const Bundle* bundle;
    const Link* link;
  };

  std::vector<wire::Peer> peers;
  std::vector<wire::Leg> legs;
  std::vector<wire::End> outlets, inlets;
  std::vector<Hop> hops;
};

class Station {
 public:
  // `layout` has all but the addresses and the Name.
  Station(Actor& actor, const wire::Post& layout, wire::RingShape shape);

  [[nodiscard]] Actor& actor() const { return actor_; }
  [[nodiscard]] Runtime& runtime() const;
  [[nodiscard]] std::uint32_t blocks() const { return blocks_; }
  [[nodiscard]] wire::RingShape shape() const { return shape_; }
  [[nodiscard]] const wire::Post& post() const { return post_; }
  [[nodiscard]] Name name() const {
    return {post_.generation, Name::any_block, static_cast<std::uint8_t>(post_.slot)};
  }
  [[nodiscard]] Inbox inbox() const { return {name(), blocks_, shape_}; }
  void set_name(Name name);
  // Whether a link needs no route.
  [[nodiscard]] bool is_in_cluster(Pair pair) const {
    return pair.from / cluster_size_ == pair.to / cluster_size_;
  }
  [[nodiscard]] wire::End end_of(const Bundle& bundle, const Link& link, std::uint32_t* copy) const;

  // ---- From any thread. These read memory only ----

  [[nodiscard]] std::uint64_t read(std::uint32_t block, std::uint64_t wire::Bulletin::* field) const {
    return std::atomic_ref(bulletin(block).*field).load();
  }
  [[nodiscard]] std::uint64_t total(std::uint64_t wire::Bulletin::* field) const;
  // A number that grows with each message that it handles.
  [[nodiscard]] std::uint64_t progress() const {
    return total(&wire::Bulletin::handled) + total(&wire::Bulletin::settled);
  }
  // Whether it has letters to handle, or answers to wait for.
  [[nodiscard]] bool has_letters() const;
  // Whether no block has found anything that it can run, in this term.
  [[nodiscard]] bool is_stalled(std::uint64_t term) const;
  // Whether it takes no letters for now: it is inactive or has ended, or a block waits for room.
  [[nodiscard]] bool is_held_up() const;
  [[nodiscard]] std::size_t inbox_bytes() const;
  // Whether letters can come while no kernel is on its device.
  [[nodiscard]] bool hears_from_afar() const;

  // ---- Under the Exchange's mutex ----

  [[nodiscard]] const Bundles& inbound() const { return inbound_; }
  void set_inbound(Bundles bundles);
  void write(std::vector<Table> tables);
  [[nodiscard]] const Table::Hop* hop(std::uint32_t block, std::uint64_t outlet) const;
  [[nodiscard]] const Bundle& answers() const { return *answers_; }
  // Whether it can ask, and has its answers in device memory.
  [[nodiscard]] bool has_near_answers() const;
  // Has its answers come to these rings, which are in host memory, from the next table on.
  void move_answers(Allocation rings);
  // Answers may yet be written here.
  [[nodiscard]] Allocation take_answer_rings();

  // When a block was first seen waiting for room, with nothing handled since, and when it last said so.
  struct Sighting {
    std::uint64_t progress = 0, looks = 0;
    Clock::time_point since{}, confirmed{};
  };

  Bundles outbound;
  bool is_closed = false;  // No table leads here any more,
  Grace closing;           // but these terms may not know it.
  std::vector<Sighting> sightings;
  std::string lost_receiver;  // One downstream that was lost with its device.

 private:
  [[nodiscard]] wire::Bulletin& bulletin(std::uint32_t block) const {
    return *reinterpret_cast<wire::Bulletin*>(post_.bulletins +
                                              block * (sizeof(wire::Bulletin) + post_.layout.bytes));
  }

  Actor& actor_;
  std::uint32_t blocks_;
  std::uint32_t cluster_size_;
  wire::Post post_;
  wire::RingShape shape_;
  Allocation bulletins_;
  Allocation own_rings_;
  std::shared_ptr<Bundle> answers_;
  std::vector<std::vector<Table::Hop>> hops_;

  mutable std::mutex inbound_mutex_;  // The keeper takes it, so nothing else is locked under it.
  Bundles inbound_;
};

}  // namespace perch::detail
