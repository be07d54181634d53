// How the blocks of a scan learn the total of those before them. The tree of combinations is fixed by their
// numbers and never by their timing, so every run gives the same bits.
#include <algorithm>
#include <ranges>

#include "ir/nest/scan_loops.h"
#include "ir/nest/serial.h"

namespace lanewise::ir {
namespace {

Expr shifted(Op op, const Expr& bits) { return binary(op, bits, constant(u64, Scalar{.integer = 32})); }

/// Each 32 bits of a tuple travel with a flag of their own, so nothing has to order two accesses.
Exprs entries_of(const Exprs& tuple) {
  const Expr flag = shifted(Op::Shl, constant(u64, 1.0));
  Exprs entries;
  for (const Expr& value : tuple) {
    const DType type = value->dtype();
    const Expr bits = cast(u64, type == bool_ ? value : bitcast(unsigned_like(type), value));
    entries.push_back(cast(u64, cast(u32, bits)) || flag);
    if (size_of(type) == 8) entries.push_back(shifted(Op::Shr, bits) || flag);
  }
  return entries;
}

Exprs tuple_in(const Exprs& entries, const Exprs& like) {
  Exprs tuple;
  auto entry = entries.begin();
  for (const Expr& value : like) {
    const DType type = value->dtype();
    Expr bits = cast(u32, *entry++);
    if (size_of(type) == 8) bits = cast(u64, bits) || shifted(Op::Shl, *entry++);
    tuple.push_back(type == bool_ ? cast(bool_, bits) : bitcast(type, cast(unsigned_like(type), bits)));
  }
  return tuple;
}

class LookBack {
 public:
  LookBack(const ScanLoops& loops, const Exprs& totals, const Exprs& carry)
      : loops_(loops), totals_(totals), carry_(carry) {
    for (const size_t level : loops.levels) {
      if (!is_thread_bound(loops.loop(level).planned)) continue;
      threads_.push_back(level);
      thread_ = thread_ + loops.loop(level).var * radix_;
      radix_ *= loops.loop(level).var->range.high + 1;
    }
  }

  /// Blocks form groups of as many as the scan has threads, and groups form groups likewise. Each block
  /// publishes its own total, and the last of a group that group's. At the top, the last of a group publishes
  /// the total of all before it instead: that chain has so few links that nobody waits for it.
  Stmt in_one_pass() {
    constexpr int64_t blocks_to_a_link = 128, most_levels = 3;
    std::vector<int64_t> units = {1};
    while (radix_ > 1 && std::ssize(units) < most_levels &&
           units.back() * radix_ < std::min(blocks_to_a_link, blocks_->range.high))
      units.push_back(units.back() * radix_);
    Exprs starts = {0};
    for (const int64_t unit : units) starts.push_back(starts.back() + ceil_div(blocks_, unit));
    slots_ = starts.back();
    const Expr count = product(shape_with(slots_)) * std::ssize(entries_of(totals_));
    entries_ =
        make_buffer({.name = name_ + "_look_back", .tensor = name_, .dtype = u64, .shape = {count + 1}});
    nest_.workspace.push_back(entries_);
    nest_.ticket = load(entries_, {count});

    Stmts code = {for_each(assign(carry_, reducer_.identity))};
    for (size_t level = 0; level < units.size(); ++level) {
      const int64_t unit = units[level];
      const Expr slot = starts[level] + block_ / unit, place = block_ / unit % radix_;
      const Expr closes_unit = eq(block_ % unit, unit - 1), closes_group = eq(place, radix_ - 1);
      const bool is_top = level + 1 == units.size();
      code.push_back(publish(slot, closes_unit && !closes_group));
      const Expr partner = slot - place + thread_ - (is_top ? 1 : 0);
      const Exprs seen = await(partner, lt(partner, slot) && le(starts[level], partner), code);
      for (const size_t threads : threads_) loops_.across_threads(threads, loops_.tile, seen, code);
      for (const Exprs& later : {carry_, totals_}) code.push_back(for_each(prepend(seen, later)));
      if (is_top) code.push_back(publish(slot, closes_unit && closes_group));
    }
    return block(code);
  }

  /// The launch runs three times. Each block stores its total, the first turns those into prefixes, and each
  /// block then starts from its own.
  Stmt in_three_passes(const Stmt& sum_up, const Stmt& finish) {
    const Expr pass = nest_.pass = loop_variable("pass", 3);
    std::vector<Buffer> own, earlier;
    for (const Expr& total : totals_) {
      for (auto* list : {&own, &earlier}) {
        list->push_back(make_buffer({.name = name_ + (list == &own ? "_totals" : "_carries"),
                                     .tensor = name_,
                                     .dtype = total->dtype(),
                                     .shape = shape_with(blocks_)}));
        nest_.workspace.push_back(list->back());
      }
    }
    const auto at = [&](const std::vector<Buffer>& tensors, const Expr& slot) {
      Exprs places;
      for (const Buffer& tensor : tensors) places.push_back(load(tensor, place_with(slot)));
      return places;
    };
    const Expr group = loop_variable("group", ceil_div(blocks_, radix_)), slot = group * radix_ + thread_;
    const Exprs seen = loops_.tuple("seen", loops_.tile);
    Stmts trip = {for_each(assign(seen, or_identity(lt(slot, blocks_), at(own, slot))))};
    std::vector<Exprs> prefixes;
    for (const size_t threads : threads_)
      prefixes.push_back(loops_.across_threads(threads, loops_.tile, seen, trip));
    Exprs before = carry_;
    for (const Exprs& prefix : std::views::reverse(prefixes)) before = reducer_.combine(before, prefix);
    trip.push_back(for_each(block({assign(at(earlier, slot), before, writes_ && lt(slot, blocks_)),
                                   accumulate(reducer_, carry_, seen, boolean(true))})));
    return block(
        {branch(ne(pass, 1), sum_up),
         branch(eq(pass, 0), for_each(assign(at(own, block_), totals_, writes_ && eq(thread_, 0)))),
         branch(eq(pass, 1) && eq(block_, 0), block({for_each(assign(carry_, reducer_.identity)),
                                                     make(For{group, group->var->extent, block(trip)})})),
         branch(eq(pass, 2), block({for_each(assign(carry_, at(earlier, block_))), finish}))});
  }

 private:
  [[nodiscard]] Stmt for_each(const Stmt& body) const { return loops_.for_each(loops_.tile, body); }

  /// The stage's shape, or its point, with something else along the scan.
  [[nodiscard]] Exprs shape_with(const Expr& slots) const {
    Exprs shape;
    for (const Axis& axis : code_.stage.axes)
      shape.push_back(axis.kind == AxisKind::ordered ? slots : axis.extent);
    return shape;
  }
  [[nodiscard]] Exprs place_with(const Expr& slot) const {
    Exprs place;
    for (const Axis& axis : code_.stage.axes)
      place.push_back(axis.kind == AxisKind::ordered ? slot : code_.layout.axes.at(axis.var));
    return place;
  }

  [[nodiscard]] Exprs or_identity(const Expr& exists, Exprs tuple) const {
    for (size_t n = 0; n < tuple.size(); ++n) tuple[n] = select(exists, tuple[n], reducer_.identity[n]);
    return tuple;
  }

  [[nodiscard]] Stmt prepend(const Exprs& earlier, const Exprs& later) const {
    const Exprs held = loops_.tuple("next", loops_.tile);
    return block({assign(held, reducer_.combine(earlier, later)), assign(later, held)});
  }

  [[nodiscard]] Stmt access(AtomicOp op, const Expr& slot, size_t word, const Expr& predicate,
                            const Expr& value) const {
    const Layout layout = Layout::dense(shape_with(slots_));
    const Exprs place = {layout.size * static_cast<int64_t>(word) + layout.offset_of(place_with(slot))};
    if (op == AtomicOp::store) return make(Atomic{entries_, place, value, predicate, op});
    const Expr found = variable("entry", {u64});
    return block({make(Atomic{entries_, place, zero({u64}), predicate, op, found}),
                  assign({value}, {op == AtomicOp::load ? found : found || value})});
  }

  [[nodiscard]] Stmt publish(const Expr& slot, const Expr& is_due) const {
    Stmts code;
    for (const Expr& entry : entries_of(totals_))
      code.push_back(access(AtomicOp::store, slot, code.size(), is_due && writes_ && eq(thread_, 0), entry));
    return for_each(block(code));
  }

  /// All of a thread's entries are asked for before it waits for any.
  Exprs await(const Expr& slot, const Expr& exists, Stmts& code) const {
    const Exprs entries = loops_.registers(entries_of(totals_), "entry", loops_.tile, loops_.tile);
    const Expr reads = exists && code_.layout.is_sequence;
    for (const AtomicOp op : {AtomicOp::load, AtomicOp::await}) {
      Stmts accesses;
      for (const Expr& entry : entries) {
        const Expr is_due = op == AtomicOp::load ? reads : reads && eq(entry, zero({u64}));
        accesses.push_back(access(op, slot, accesses.size(), is_due, entry));
      }
      code.push_back(for_each(block(accesses)));
    }
    Exprs seen = loops_.tuple("seen", loops_.tile);
    code.push_back(for_each(assign(seen, or_identity(reads, tuple_in(entries, totals_)))));
    return seen;
  }

  const ScanLoops& loops_;
  const Exprs &totals_, &carry_;
  const StageCode& code_ = loops_.code;
  const Reducer& reducer_ = loops_.reducer;
  const std::string& name_ = code_.stage.name;
  Nest& nest_ = code_.builder.nest;
  Expr block_ = loops_.loop(loops_.first).var, blocks_ = block_->var->extent;
  Expr writes_ = code_.layout.is_sequence && code_.layout.is_writer;
  std::vector<size_t> threads_;  // the scan's loops that are bound to them, innermost first
  Expr thread_ = 0;              // in the scan's order
  int64_t radix_ = 1;
  Expr slots_;
  Buffer entries_;
};

}  // namespace

Stmt with_look_back(const ScanLoops& loops, const Stmt& sum_up, const Exprs& totals, const Exprs& carry,
                    const Stmt& finish) {
  LookBack look_back(loops, totals, carry);
  if (!loops.code.stage.scan->blocks_wait) return look_back.in_three_passes(sum_up, finish);
  return block({sum_up, look_back.in_one_pass(), finish});
}

}  // namespace lanewise::ir
