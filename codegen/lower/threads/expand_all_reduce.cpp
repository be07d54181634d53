#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "codegen/lower/passes.h"
#include "ir/nest/serial.h"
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
      if (digit.state == Digit::State::pending) exchange(digit);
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
    for (int distance = in_wave / 2; distance >= 1; distance /= 2) shuffle(distance * stride);
    if (is_first_dimension && in_wave == machine_.wave_size) lane_ = rest.value % in_wave;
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

  void shuffle(int distance) {
    for (const AllReduce& all : batch_) {
      Exprs others;
      for (const Expr& own : all.registers) {
        others.push_back(variable("other", own->type));
        code_.push_back(make(Shuffle{others.back(), own, ShuffleMode::bitwise_xor, distance}));
      }
      code_.push_back(accumulate(*all.reducer, all.registers, others, boolean(true)));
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
        (!batch.empty() && (batch[0].axes != all->axes || batch[0].lane_bits != all->lane_bits)))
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
