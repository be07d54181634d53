#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace lanewise::fuzz {

/// Draws the same values everywhere. Compilers evaluate a call's arguments in different
/// orders, so draw at most once in each call.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  /// SplitMix64, which costs nothing to seed.
  uint64_t bits() {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  /// Both ends are included.
  int between(int low, int high) { return low + static_cast<int>(bits() % (high - low + 1)); }
  int below(size_t count) { return between(0, static_cast<int>(count) - 1); }
  bool percent(int chance) { return below(100) < chance; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <class T>
  T one_of(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }
  template <class T>
  std::vector<T> shuffled(std::vector<T> items) {
    for (size_t n = items.size(); n > 1; --n) std::swap(items[n - 1], items[below(n)]);
    return items;
  }
  std::vector<int> permutation(size_t count) {
    std::vector<int> order;
    while (order.size() < count) order.push_back(static_cast<int>(order.size()));
    return shuffled(order);
  }

 private:
  uint64_t state_;
};

}  // namespace lanewise::fuzz
