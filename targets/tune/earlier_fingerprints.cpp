#include "targets/tune/earlier_fingerprints.h"

#include <algorithm>

#include "ir/reducer_structure.h"
#include "ir/visit.h"
#include "targets/tune/fingerprint.h"

namespace lanewise::targets {
namespace {

using ir::Expr;
using ir::Exprs;
using ir::Op;

/// The hash left out the selects that mend the corner cases of a float // or %. True if `e` is such a
/// select, whose last operand is then what it mends.
bool mends_float_division(const Expr& e) {
  if (e->op != Op::Select) return false;
  const Expr& usual = e->args[2];
  const auto is_floor = [](const Expr& x) { return x->op == Op::Floor; };
  if (usual->op == Op::Fma)
    return e->args[1] == usual->args[2] && std::ranges::any_of(e->args[0]->args, is_floor);
  const Expr& guess = usual->op == Op::Select ? usual->args[2] : usual;
  const auto steps_from_guess = [&](const Expr& x) { return std::ranges::count(x->args, guess) > 0; };
  const auto is_remainder = [](const Expr& x) { return x->op == Op::Fma; };
  return is_floor(guess) && steps_from_guess(e->args[1]) && ir::has_node(e->args[0], is_remainder);
}

/// Floats made of indices were f32, sums of narrow integers had 32 bits, and powers of integers were f32.
/// Undefined if `e` is none of those.
Expr in_32_bits(const Expr& e, Exprs args) {
  if (e->op == Op::Cast && e->dtype() == f64 && (ir::is_index(args[0]) || args[0]->dtype() == bool_))
    return ir::cast(f32, args[0]);
  if (e->op == Op::Pow && is_integer(e->dtype())) {
    for (Expr& arg : args)
      arg = ir::cast(f32, arg->op == Op::Cast && !is_float(arg->args[0]->dtype()) ? arg->args[0] : arg);
    return ir::binary(Op::Pow, args[0], args[1]);
  }
  if (e->op != Op::Reduce || !ir::is_sum(*e->reducer) || (e->dtype() != i64 && e->dtype() != u64)) return {};
  const Expr term = args[0];
  if (term->op != Op::Cast || size_of(term->args[0]->dtype()) >= 4 || is_float(term->args[0]->dtype()))
    return {};
  ir::Reduction sum = ir::reduction_of(ir::with_args(e, std::move(args)));
  const DType type = e->dtype() == u64 ? u32 : i32;
  return ir::reduce(
      {ir::simple_reducer(Op::Add, type), {ir::cast(type, term->args[0])}, sum.axes, sum.extents}, 0);
}

/// An index that meets f64 data, or a cast to f64, has always gone straight to that type.
Expr in_own_type(const Expr& e, const Expr& narrowed) {
  const bool went_straight = e->op == Op::Cast && e->dtype() == f64 && narrowed->op == Op::Cast;
  return ir::cast(e->dtype(), went_straight ? narrowed->args[0] : narrowed);
}

/// `e` of operands, some of which have become narrower. It follows them, unless another one holds its type.
Expr with_narrowed_args(const Expr& e, Exprs args, size_t narrowed) {
  if (e->op == Op::Cast) return ir::cast(e->dtype(), args[0]);
  const DType was = e->args[narrowed]->dtype(), now = args[narrowed]->dtype();
  if (e->op == Op::Reduce && ir::is_sum(*e->reducer)) {
    const ir::Reduction sum = ir::reduction_of(e);
    return ir::reduce({ir::simple_reducer(Op::Add, now), {args[0]}, sum.axes, sum.extents}, 0);
  }
  const auto holds_type = [&](const Expr& arg) { return arg->dtype() == was && arg->op != Op::Const; };
  const bool follows = ir::is_lanewise(e->op) && std::ranges::none_of(args, holds_type);
  for (size_t n = 0; n < args.size(); ++n) {
    const Expr& before = e->args[n];
    if (before->dtype() != was) continue;
    args[n] = follows ? ir::cast(now, args[n]) : in_own_type(before, args[n]);
  }
  return ir::with_args(e, std::move(args));
}

class Migration {
 public:
  Migration(const Schedule& unscheduled, bool narrows) : narrows_(narrows) {
    std::vector<Tensor> tensors = unscheduled.tensors();
    std::ranges::sort(tensors, {}, [](const Tensor& tensor) { return tensor.buffer()->serial; });
    for (const Tensor& tensor : tensors) {
      if (tensor.buffer()->definition) add_compute(tensor.buffer());
    }
  }

  [[nodiscard]] const StandIns& computes() const { return computes_; }

 private:
  void add_compute(const ir::Buffer& compute) {
    ir::Definition definition = *compute->definition;
    Expr& value = definition.values[0] = migrate(definition.values[0]);
    // Only data or a cast makes a compute f64, and a recurrence declares its type.
    if (compute->dtype == f64 || !definition.selves.empty())
      value = in_own_type(compute->definition->values[0], value);
    ir::BufferNode earlier = *compute;
    earlier.dtype = value->dtype();
    earlier.definition = std::make_shared<ir::Definition>(std::move(definition));
    computes_[compute] = ir::make_buffer(std::move(earlier));
  }

  Expr migrate(const Expr& e) {
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    Expr earlier = mends_float_division(e) ? migrate(e->args[2]) : rebuild(e);
    return done_[e] = std::move(earlier);
  }

  Expr rebuild(const Expr& e) {
    Exprs args = e->args;
    for (Expr& arg : args) arg = migrate(arg);
    if (computes_.contains(e->buffer))
      return ir::load(computes_.at(e->buffer), {args.begin(), args.end() - 1});
    if (Expr narrow = narrows_ ? in_32_bits(e, args) : Expr(); narrow.defined()) return narrow;
    for (size_t n = 0; n < args.size(); ++n) {
      if (args[n]->type != e->args[n]->type) return with_narrowed_args(e, std::move(args), n);
    }
    return ir::with_args(e, std::move(args));
  }

  bool narrows_;
  StandIns computes_;
  ir::Substitution done_;
};

}  // namespace

std::vector<std::string> earlier_fingerprints(const Schedule& schedule) {
  // A formula does not show whether its 64 bits come of the type rules, or of a cast that had them then too.
  const Schedule unscheduled = schedule.unscheduled();
  const auto is_newer = [](const Tensor& tensor) {
    const auto& definition = tensor.buffer()->definition;
    return definition && (definition->values.size() > 1 || !ir::formula_of(tensor.buffer()).defined());
  };
  if (std::ranges::any_of(unscheduled.tensors(), is_newer)) return {};
  return {fingerprint(unscheduled, Migration(unscheduled, false).computes()),
          fingerprint(unscheduled, Migration(unscheduled, true).computes())};
}

}  // namespace lanewise::targets
