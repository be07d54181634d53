#include "targets/runtime/overlap.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "ir/support/scalar.h"

namespace lanewise::runtime {
namespace {

constexpr int search_budget = 4096;

/// The sums of step * x over some terms, where each x is in [0, most].
class Lattice {
 public:
  void add(int64_t step, int64_t most) {
    if (most <= 0 || step == 0) return;
    int place = count_++;
    for (; place > 0 && terms_[place - 1].step > std::abs(step); --place) terms_[place] = terms_[place - 1];
    terms_[place] = {.step = std::abs(step), .most = most};
  }

  Overlap contains(int64_t target) {
    simplify();
    if (search(count_, target)) return Overlap::yes;
    return budget_ > 0 ? Overlap::no : Overlap::perhaps;
  }

 private:
  struct Term {
    int64_t step = 0, most = 0;
    int64_t below = 0;  // the largest sum of the smaller terms
  };

  /// Joins the terms whose sums leave no gap. Slices of one array then need no search.
  void simplify() {
    int kept = 0;
    for (int n = 0; n < count_; ++n) {
      const Term term = terms_[n];
      Term* last = kept > 0 ? &terms_[kept - 1] : nullptr;
      if (last != nullptr && term.step % last->step == 0 && term.step / last->step <= last->most + 1) {
        last->most += term.step / last->step * term.most;
      } else {
        terms_[kept++] = {term.step, term.most, last != nullptr ? last->below + last->step * last->most : 0};
      }
    }
    count_ = kept;
  }

  bool search(int count, int64_t target) {
    if (count == 0 || target < 0) return target == 0;
    const Term& term = terms_[count - 1];
    const int64_t last = std::min(term.most, target / term.step);
    for (int64_t x = std::max<int64_t>(0, ir::ceil_div(target - term.below, term.step)); x <= last; ++x) {
      if (--budget_ <= 0) return false;
      if (search(count - 1, target - x * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * ir::limits::rank + 2> terms_;  // smallest step first
  int count_ = 0;
  int budget_ = search_budget;
};

/// Adds the offsets of an array's bytes from its lowest one, and returns the largest.
int64_t add_bytes(Lattice& lattice, const ArrayView& array) {
  const int64_t width = size_of(array.dtype);
  lattice.add(1, width - 1);
  int64_t highest = width - 1;
  for (int d = 0; d < array.rank; ++d) {
    if (array.shape[d] == 1) continue;
    lattice.add(array.strides[d] * width, array.shape[d] - 1);
    highest += std::abs(array.strides[d]) * width * (array.shape[d] - 1);
  }
  return highest;
}

}  // namespace

Overlap overlap(const ArrayView& a, const ArrayView& b, int64_t distance) {
  // Count up from the lowest byte of `a` and down from the highest of `b`, and ask whether they can meet.
  Lattice lattice;
  add_bytes(lattice, a);
  return lattice.contains(distance + add_bytes(lattice, b));
}

Overlap self_overlap(const ArrayView& array) {
  // Two positions that collide differ first in some dimension, and by anything in the later ones.
  Overlap result = Overlap::no;
  for (int first = 0; first < array.rank; ++first) {
    if (array.shape[first] == 1) continue;
    Lattice lattice;
    lattice.add(array.strides[first], array.shape[first] - 2);
    int64_t target = -std::abs(array.strides[first]);
    for (int d = first + 1; d < array.rank; ++d) {
      if (array.shape[d] == 1) continue;
      lattice.add(array.strides[d], 2 * (array.shape[d] - 1));
      target += std::abs(array.strides[d]) * (array.shape[d] - 1);
    }
    const Overlap found = lattice.contains(target);
    if (found == Overlap::yes) return found;
    if (found == Overlap::perhaps) result = found;
  }
  return result;
}

}  // namespace lanewise::runtime
