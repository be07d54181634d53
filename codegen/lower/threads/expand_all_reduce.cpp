#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "codegen/analysis/straight_lines.h"
#include "codegen/lower/passes.h"
#include "ir/nest/serial.h"
#include "ir/reducer_structure.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Each thread reads this many values in one exchange, unless the count has no smaller factor.
constexpr int widest_exchange = 32;

/// A digit of a thread's number in its block.
struct Digit {
  Expr value;
  int radix = 1;
  enum class State : uint8_t { kept, pending, reduced } state = State::kept;
};

class AllReducer {
 public:
  AllReducer(const Launch& launch, const Machine& machine, std::vector<AllReduce> batch)
      : machine_(machine), batch_(std::move(batch)) {
    for (int bit = 1; bit <= batch_[0].lane_bits; bit *= 2) {
      if ((batch_[0].lane_bits & bit) != 0) shuffle(bit);
    }
    if (batch_[0].axes.empty()) return;
    for (const AllReduce& all : batch_) code_.push_back(assign(all.prefixes, all.reducer->identity));
    int stride = 1;
    for (size_t d = 0; d < 3; stride *= launch.block[d++]) {
      Digit rest = {launch.thread_ids[d], launch.block[d]};
      if (std::ranges::count(batch_[0].axes, d, dimension_of) == 0)
        take(rest, rest.radix, Digit::State::kept);
      reduce_within_waves(rest, stride, d == 0);
      while (rest.radix > 1)
        take(rest, sharers(rest.radix) > 1 ? rest.radix : next_radix(rest.radix), Digit::State::pending);
    }
    for (Digit& digit : digits_) {
      if (digit.state == Digit::State::pending) is_ordered_ ? exchange_in_order(digit) : exchange(digit);
    }
  }

  [[nodiscard]] Stmt code() const { return block(code_); }

 private:
  /// Makes the low `radix` values of `rest` a digit of its own.
  void take(Digit& rest, int radix, Digit::State state) {
    if (radix > 1) digits_.push_back({rest.value % radix, radix, state});
    rest = {rest.value / radix, rest.radix / radix};
  }

  /// A butterfly of shuffles, over as much of a dimension as lies in one wave. Its threads are `stride`
  /// apart.
  void reduce_within_waves(Digit& rest, int stride, bool is_first_dimension) {
    if (!machine_.has_shuffles || !std::has_single_bit<unsigned>(stride) || stride >= machine_.wave_size)
      return;
    const int in_wave = std::gcd(rest.radix, machine_.wave_size / stride);
    for (int n = 1; n < in_wave; n *= 2)
      is_ordered_ ? shuffle(n * stride, ne(rest.value / n % 2, 0)) : shuffle(in_wave / 2 / n * stride);
    if (!is_ordered_ && is_first_dimension && in_wave == machine_.wave_size) lane_ = rest.value % in_wave;
    take(rest, in_wave, Digit::State::reduced);
  }

  /// Where all lanes of a wave want the same result, this many of them share the reading of `radix` values.
  [[nodiscard]] int sharers(int radix) const {
    constexpr int fewest_worth_sharing = 16;
    const int lanes = lane_.defined() ? std::gcd<int>(radix, lane_->range.high + 1) : 1;
    return lanes >= fewest_worth_sharing ? lanes : 1;
  }

  static int next_radix(int count) {
    if (count <= widest_exchange) return count;
    for (int radix = widest_exchange / 2; radix > 1; --radix) {
      if (count % radix == 0) return radix;
    }
    return count;
  }

  /// Sets `places` to `earlier` combined with `later`, where `predicate` holds.
  void combine(const AllReduce& all, const Exprs& places, const Exprs& earlier, const Exprs& later,
               const Expr& predicate = boolean(true)) {
    Exprs values = all.reducer->combine(earlier, later);
    for (Expr& value : values) value = name_value("combined", value, code_);
    code_.push_back(assign(places, values, predicate));
  }

  /// In order, the partner's total comes first if this thread `is_later`, and then joins its prefix too.
  void take_in_order(const AllReduce& all, const Exprs& others, const Expr& is_later) {
    combine(all, all.prefixes, others, all.prefixes, is_later);
    Exprs earlier = all.registers, later = others;
    for (size_t n = 0; n < others.size() && !is_symmetric(*all.reducer); ++n) {
      earlier[n] = select(is_later, others[n], all.registers[n]);
      later[n] = select(is_later, all.registers[n], others[n]);
    }
    combine(all, all.registers, earlier, later);
  }

  void shuffle(int distance, const Expr& is_later = {}) {
    for (const AllReduce& all : batch_) {
      Exprs others;
      for (const Expr& own : all.registers) {
        others.push_back(variable("other", own->type));
        code_.push_back(make(Shuffle{others.back(), own, ShuffleMode::bitwise_xor, distance}));
      }
      if (is_ordered_) take_in_order(all, others, is_later);
      if (!is_ordered_) code_.push_back(accumulate(*all.reducer, all.registers, others, boolean(true)));
    }
  }

  /// Where threads leave their values in shared memory, and find those of their partners.
  struct Slots {
    Expr own = 0, of_partner = 0;
    Expr is_writer = boolean(true);  // one of the threads that already hold the same value
    int64_t count = 1;
  };

  [[nodiscard]] Slots slots_for(const Digit& across, const Expr& partner) const {
    Slots slots;
    for (const Digit& digit : digits_) {
      if (digit.state == Digit::State::reduced) {
        slots.is_writer = slots.is_writer && eq(digit.value, 0);
        continue;
      }
      slots.own = slots.own + digit.value * slots.count;
      slots.of_partner = slots.of_partner + (&digit == &across ? partner : digit.value) * slots.count;
      slots.count *= digit.radix;
    }
    return slots;
  }

  /// Stores a thread's tuple, and returns the Loads of its partner's.
  Exprs publish(const AllReduce& all, const Slots& slots) {
    Exprs others;
    for (const Expr& own : all.registers) {
      const Buffer scratch = make_buffer({.name = own->buffer->name + "_shared",
                                          .tensor = own->buffer->tensor,
                                          .dtype = own->dtype(),
                                          .shape = {slots.count},
                                          .space = shared});
      code_.push_back(make(Store{scratch, {slots.own}, own, slots.is_writer}));
      others.push_back(load(scratch, {slots.of_partner}));
    }
    return others;
  }

  /// Through shared memory. A thread's prefix is the running total as it stands at the thread's own turn.
  void exchange_in_order(Digit& across) {
    const Expr partner = loop_variable("partner", across.radix);
    const Slots slots = slots_for(across, partner);
    std::vector<Exprs> others;
    for (const AllReduce& all : batch_) others.push_back(publish(all, slots));
    for (size_t n = 0; n < batch_.size(); ++n) {
      const AllReduce& all = batch_[n];
      const Exprs before = registers_like(all.registers, "before");
      code_.push_back(assign(before, all.reducer->identity));
      code_.push_back(assign(all.registers, substitute(others[n], {{partner, 0}})));
      for (int turn = 1; turn < across.radix; ++turn) {
        code_.push_back(assign(before, all.registers, eq(across.value, turn)));
        combine(all, all.registers, all.registers, substitute(others[n], {{partner, turn}}));
      }
      combine(all, all.prefixes, before, all.prefixes);
    }
    across.state = Digit::State::reduced;
  }

  /// Through shared memory. Every thread combines the same values in the same order, so all get the same
  /// result.
  void exchange(Digit& across) {
    const int lanes = sharers(across.radix), each = across.radix / lanes;
    const Expr partner = loop_variable("partner", each);
    const Slots slots = slots_for(across, lanes > 1 ? partner * lanes + lane_ % lanes : partner);
    Stmts reads, long_reads;
    const Expr rest = loop_variable("partner", std::max(each - 1, 1));
    for (const AllReduce& all : batch_) {
      const Exprs others = publish(all, slots);
      const Stmt take_in = accumulate(*all.reducer, all.registers, others, boolean(true));
      reads.push_back(assign(all.registers, substitute(others, {{partner, 0}})));
      if (each > widest_exchange) {
        long_reads.push_back(substitute(take_in, {{partner, rest + 1}}));
      } else {
        for (int n = 1; n < each; ++n) reads.push_back(substitute(take_in, {{partner, n}}));
      }
    }
    code_.push_back(block(reads));
    if (!long_reads.empty()) code_.push_back(make(For{rest, each - 1, block(long_reads)}));
    for (int distance = lanes / 2; distance >= 1; distance /= 2) shuffle(distance);
    across.state = Digit::State::reduced;
  }

  const Machine& machine_;
  std::vector<AllReduce> batch_;
  bool is_ordered_ = !batch_[0].prefixes.empty();
  std::vector<Digit> digits_;  // fastest first
  Expr lane_;                  // if whole waves are reduced
  Stmts code_;
};

/// Neighbours along the same axes are expanded together, so that they share their barriers.
Stmt expand_in(const Stmt& body, const Launch& launch, const Machine& machine) {
  Stmts code;
  std::vector<AllReduce> batch;
  const auto flush = [&] {
    if (!batch.empty()) code.push_back(AllReducer(launch, machine, std::exchange(batch, {})).code());
  };
  for (const Stmt& s : statements(body)) {
    const auto* all = as<AllReduce>(s);
    if (all == nullptr ||
        (!batch.empty() && (batch[0].axes != all->axes || batch[0].lane_bits != all->lane_bits ||
                            batch[0].prefixes.empty() != all->prefixes.empty())))
      flush();
    if (all != nullptr) {
      batch.push_back(*all);
    } else {
      code.push_back(map_children(s, [&](const Stmt& child) { return expand_in(child, launch, machine); }));
    }
  }
  flush();
  return block(code);
}

}  // namespace

Stmt expand_all_reduce(const Launch& launch, const Machine& machine) {
  return expand_in(launch.body, launch, machine);
}

}  // namespace lanewise::codegen
