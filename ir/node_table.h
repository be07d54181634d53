#pragma once

#include <bit>
#include <utility>
#include <vector>

#include "ir/expr.h"

namespace lanewise::ir {

/// The nodes that are alive, by hash. Its slots lie side by side, so that a look-up stays one cache miss
/// however large the program grows.
class NodeTable {
 public:
  /// A live node with this hash that `matches`, or null.
  template <class Matches>
  [[nodiscard]] std::shared_ptr<const ExprNode> find(size_t hash, const Matches& matches) const {
    for (size_t n = home(hash); slots_[n].node != nullptr; n = after(n)) {
      if (slots_[n].hash != hash || !matches(*slots_[n].node)) continue;
      if (auto node = slots_[n].owner.lock()) return node;
    }
    return nullptr;
  }

  void insert(const std::shared_ptr<const ExprNode>& node) {
    if (2 * (count_ + 1) > slots_.size()) {
      for (Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.node != nullptr) place(std::move(slot));
      }
    }
    place({node->hash, node.get(), node});
    ++count_;
  }

  void erase(const ExprNode* node) {
    size_t hole = home(node->hash);
    while (slots_[hole].node != node) hole = after(hole);
    // A search stops at a hole, so later slots that it would cut off move into it.
    for (size_t n = after(hole); slots_[n].node != nullptr; n = after(n)) {
      if (distance(home(slots_[n].hash), n) < distance(hole, n)) continue;
      slots_[hole] = std::move(slots_[n]);
      hole = n;
    }
    slots_[hole] = {};
    --count_;
  }

 private:
  struct Slot {
    size_t hash = 0;
    const ExprNode* node = nullptr;
    std::weak_ptr<const ExprNode> owner;
  };

  /// By the top bits, which a multiplicative hash mixes best.
  [[nodiscard]] size_t home(size_t hash) const { return hash >> (std::countl_zero(slots_.size()) + 1); }
  [[nodiscard]] size_t after(size_t n) const { return (n + 1) & (slots_.size() - 1); }
  [[nodiscard]] size_t distance(size_t from, size_t to) const { return (to - from) & (slots_.size() - 1); }

  void place(Slot slot) {
    size_t n = home(slot.hash);
    while (slots_[n].node != nullptr) n = after(n);
    slots_[n] = std::move(slot);
  }

  std::vector<Slot> slots_ = std::vector<Slot>(1024);
  size_t count_ = 0;
};

}  // namespace lanewise::ir
