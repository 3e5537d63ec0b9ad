// Termination detection among kernels, by counting. It tells when a group has finished the work that it had
// been given when the detector was made, and all that this made its members send one another. The caller
// holds the graph mutex.
//
// Later messages must not keep the group from finishing, so its members finish one after another, from
// upstream down. A link from outside the group, or from a member that has finished, gets a mark: its receiver
// need only handle what had been sent by then. The members of a cycle finish together, when the links among
// them are empty. A sender outside the group mirrors its position late, so its last messages may be missed.
//
// Each poll reads all counts of handled messages before any count of sent ones. By invariant 5 of link.hpp,
// the second pass then includes whatever was sent by a handler that the first pass saw finish.
#pragma once

#include <map>

#include "core/k2k/node.hpp"

namespace perch::detail {

class IdleDetector {
 public:
  explicit IdleDetector(std::span<K2kNode* const> group) : group_(group.begin(), group.end()) {
    for (const K2kNode* const node : group) receiving_.try_emplace(node, node->instance());
  }

  // Returns whether the whole group has finished. A kernel that has ended counts as finished, whatever it
  // holds.
  [[nodiscard]] bool poll() {
    if (has_new_route()) *this = IdleDetector(group_);
    const auto has_ended = [](const auto& each) { return each.first->instance().has_ended(); };
    std::erase_if(receiving_, has_ended);
    const NodeSet waiting = members_with_messages();
    for (auto each = receiving_.begin(); each != receiving_.end();) {
      const auto member = each++;
      if (!waiting.contains(member->first)) finishing_.insert(receiving_.extract(member));
    }
    for (auto each = finishing_.begin(); each != finishing_.end();)
      each = has_ended(*each) || each->second.is_internal_work_finished() ? finishing_.erase(each)
                                                                          : std::next(each);
    return receiving_.empty() && finishing_.empty();
  }

  [[nodiscard]] std::vector<const K2kNode*> unfinished() const {
    std::vector<const K2kNode*> nodes;
    for (const Members* members : {&receiving_, &finishing_}) {
      for (const auto& [node, work] : *members) nodes.push_back(node);
    }
    return nodes;
  }

 private:
  using Members = std::map<const K2kNode*, EarlierWork>;
  // Positions wrap around, so a link's mark is removed as soon as it is reached.
  using Marks = std::vector<std::optional<std::uint32_t>>;

  // Whether a member that has finished has since been given a route from one that has not. Earlier work can
  // then reach it after all, so the detector starts again.
  [[nodiscard]] bool has_new_route() const {
    const auto is_from_member = [&](const LinkSetPtr& set) { return receiving_.contains(set->sender()); };
    return std::ranges::any_of(group_, [&](const K2kNode* node) {
      return !receiving_.contains(node) && !node->instance().has_ended() &&
             std::ranges::any_of(node->inbound(), is_from_member);
    });
  }

  // Returns the members that have earlier messages to handle, or may still get some from another member.
  [[nodiscard]] NodeSet members_with_messages() {
    NodeSet waiting;
    std::vector<std::uint32_t> handled;
    for (const auto& [node, work] : receiving_) {
      const bool is_settled = node->has_settled(work);
      if (!is_settled) waiting.insert(node);
      const std::size_t first = handled.size();
      for (const LinkSetPtr& set : node->inbound()) {
        for (const Link& link : set->links) handled.push_back(std::atomic_ref(*link.handled).load());
      }
      const std::span own = std::span(handled).subspan(first);
      if (node->instance().descriptor().max_sends > 0 && has_items(*node, is_settled, own))
        waiting.insert(node);
    }

    std::multimap<const K2kNode*, const K2kNode*> receivers;
    std::span<const std::uint32_t> rest = handled;
    for (const auto& [node, work] : receiving_) {
      for (const LinkSetPtr& set : node->inbound()) {
        const bool is_from_member = receiving_.contains(set->sender());
        if (is_from_member) receivers.emplace(set->sender(), node);
        if (is_from_member ? has_messages(*set, rest) : has_marked_messages(set, rest)) waiting.insert(node);
        rest = rest.subspan(set->links.size());
      }
    }

    for (std::vector unvisited(waiting.begin(), waiting.end()); !unvisited.empty();) {
      auto [each, end] = receivers.equal_range(unvisited.back());
      for (unvisited.pop_back(); each != end; ++each) {
        if (waiting.insert(each->second).second) unvisited.push_back(each->second);
      }
    }
    return waiting;
  }

  // A scheduled handler sends after its message has counted as handled, and its blocks mirror those sends
  // before they report the items as finished. The items are marked again whenever a message that counts was
  // handled.
  bool has_items(const K2kNode& node, bool is_settled, std::span<const std::uint32_t> handled) {
    std::vector<std::uint32_t> counted{is_settled ? 1U : 0U};
    for (const LinkSetPtr& set : node.inbound()) {
      const auto marks = marks_.find(set);
      if (marks == marks_.end() || has_any(marks->second) || receiving_.contains(set->sender()))
        std::ranges::copy(handled.first(set->links.size()), std::back_inserter(counted));
      handled = handled.subspan(set->links.size());
    }
    auto& [marked_at, work] = items_[&node];
    if (std::exchange(marked_at, counted) != counted) work.emplace(node.instance());
    return work && !work->is_internal_work_finished();
  }

  static bool has_any(const Marks& marks) {
    return std::ranges::any_of(marks, &std::optional<std::uint32_t>::has_value);
  }

  static bool has_messages(const LinkSet& set, std::span<const std::uint32_t> handled) {
    for (std::size_t at = 0; at < set.links.size(); ++at) {
      if (is_behind(handled[at], std::atomic_ref(*set.links[at].sent).load())) return true;
    }
    return false;
  }

  // The first call for a set marks its links.
  bool has_marked_messages(const LinkSetPtr& set, std::span<const std::uint32_t> handled) {
    Marks& marks = marks_[set];
    if (marks.empty()) {
      for (const Link& link : set->links) marks.emplace_back(std::atomic_ref(*link.sent).load());
    }
    for (std::size_t at = 0; at < marks.size(); ++at) {
      if (std::optional<std::uint32_t>& mark = marks[at]; mark && !is_behind(handled[at], *mark))
        mark.reset();
    }
    return has_any(marks);
  }

  std::vector<K2kNode*> group_;
  Members receiving_;
  Members finishing_;  // These have handled their messages, and may still have work items to run.
  std::map<std::weak_ptr<LinkSet>, Marks, std::owner_less<>> marks_;
  std::map<const K2kNode*, std::pair<std::vector<std::uint32_t>, std::optional<EarlierWork>>> items_;
};

}  // namespace perch::detail
