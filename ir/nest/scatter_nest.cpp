#include "ir/nest/scatter_nest.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "ir/nest/serial.h"
#include "ir/printer.h"

namespace lanewise::ir {
namespace {

/// Floats with no sign order as signed integers do, and the others in reverse as unsigned ones. A NaN takes
/// the bits that win either way. One that is there already may have any bits, so it is looked for first.
Stmt combine_floats(const Store& store, Op op) {
  const bool is_wide = store.value->dtype() == f64;
  const DType with_sign = is_wide ? i64 : i32, without_sign = is_wide ? u64 : u32;
  const Expr found = variable("found", {with_sign}), old = bitcast(store.value->dtype(), found);
  const Expr winner = constant(with_sign, op == Op::Max ? highest(with_sign) : Scalar{.integer = -1});
  const Expr bits = select(ne(store.value, store.value), winner, bitcast(with_sign, store.value));
  const Expr may_change = store.predicate && eq(old, old) && ne(found, bits) &&
                          !(op == Op::Max ? lt(store.value, old) : lt(old, store.value));
  const Expr has_sign = lt(bits, zero({with_sign}));
  const auto access = [&](const Expr& value, const Expr& predicate, Op order) {
    return make(Atomic{store.buffer, store.indices, value, predicate,
                       order == op ? AtomicOp::maximum : AtomicOp::minimum});
  };
  return block(
      {make(Atomic{store.buffer, store.indices, zero({with_sign}), store.predicate, AtomicOp::load, found}),
       access(bits, may_change && !has_sign, Op::Max),
       access(bitcast(without_sign, bits), may_change && has_sign, Op::Min)});
}

/// With a copy for each lane, the atomics of a wave meet neither in a place nor in a bank.
int64_t copies_of(const Buffer& tensor, const StageCode& code, int64_t threads) {
  constexpr int64_t budget_bytes = 32 << 10, banks = 32;
  if (tensor->layout.size->op != Op::Const || bytes_of(tensor) == 0) {
    throw Refusal(fmt::format("a block keeps all of {} in shared memory, so its shape cannot be {}",
                              tensor->name, to_string(tensor->shape)),
                  code.stage.write_cache->at);
  }
  const int64_t most = std::min(banks * 4 / size_of(tensor->dtype), threads);
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(budget_bytes / bytes_of(tensor), 1, most)));
}

}  // namespace

Stmt combine_into(const Store& store, std::optional<Op> atomic) {
  if (!atomic) return make(store);
  if (is_float(store.value->dtype())) return combine_floats(store, *atomic);
  return make(Atomic{store.buffer, store.indices, store.value, store.predicate,
                     atomic == Op::Add   ? AtomicOp::add
                     : atomic == Op::Min ? AtomicOp::minimum
                                         : AtomicOp::maximum});
}

Stmt privatised(const StageCode& code, const Stmt& body) {
  const Result& result = code.stage.results[0];
  const Buffer& tensor = result.buffer;
  Expr thread = 0;
  int64_t threads = 1;
  for (size_t d = 0; d < 3; ++d) {
    for (size_t n = 0; n < code.loops().size(); ++n) {
      const LoopInstance& loop = code.loops()[n];
      if (!is_thread_bound(loop.planned) || dimension_of(loop.planned.axis) != d) continue;
      thread = thread + minimum(code.builder.nest.thread_ids[d], loop.var->range.high) * threads;
      threads *= loop.var->range.high + 1;
    }
  }
  const int64_t copies = copies_of(tensor, code, threads), elements = *as_integer(tensor->layout.size);
  const Buffer tile = make_buffer({.name = tensor->name + "_shared",
                                   .tensor = tensor->tensor,
                                   .dtype = tensor->dtype,
                                   .shape = {elements * copies},
                                   .space = shared,
                                   .wanted = {LayoutChoice::Kind::plain}});
  const ReducerRef reducer = simple_reducer(*result.scatter->atomic, tensor->dtype);
  const Expr& identity = reducer->identity[0];
  const Stmt gather = rewrite_accesses(body, [&](Access access, bool /*is_write*/) {
    if (access.buffer != tensor) return access;
    return Access{
        tile, {tensor->layout.offset_of(access.indices) * copies + thread % copies}, access.predicate};
  });

  const Expr slot = loop_variable("slot", elements * copies), copy = loop_variable("copy", copies);
  const Expr pass = loop_variable("pass", ceil_div(elements, threads));
  const Expr element = minimum(pass * threads + thread, elements - 1);
  const Exprs total = registers_like({identity}, tensor->name + "_total");
  const Expr kept = load(tile, {element * copies + (copy + thread) % copies});
  const Expr counts =
      code.layout.is_writer && lt(pass * threads + thread, elements) && ne(total[0], identity);
  const Stmt flush = block(
      {assign(total, {identity}),
       make(For{copy, copies, accumulate(*reducer, total, {kept}, boolean(true)), LoopKind::unrolled}),
       combine_into({tensor, unravelled(element, tensor->shape), total[0], counts}, result.scatter->atomic)});
  return block({make(Produce{{tile}, make(Copy{{slot}, {tile, {slot}, identity}})}), make(Barrier{}), gather,
                make(Barrier{}), make(For{pass, pass->var->extent, flush})});
}

}  // namespace lanewise::ir
