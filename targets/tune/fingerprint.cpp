#include "targets/tune/fingerprint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/nest/footprint.h"
#include "ir/reducer_structure.h"
#include "ir/visit.h"
#include "targets/runtime/digest.h"

namespace lanewise::targets {
namespace {

/// Variables and tensors go by their places, and other nodes by the hash of their operation and operands.
class Fingerprint {
 public:
  Fingerprint(const Schedule& unscheduled, const StandIns& stand_ins) {
    const auto hashed = [&](const ir::Buffer& tensor) {
      return stand_ins.contains(tensor) ? stand_ins.at(tensor) : tensor;
    };
    const ir::Plan& plan = unscheduled.plan();
    label(plan.signature.sizes, "size");
    for (const Tensor& tensor : unscheduled.tensors())
      tensors_.emplace(hashed(tensor.buffer()), tensors_.size());
    for (size_t n = 0; n < plan.bindings.size(); ++n) {
      const ir::Argument& argument = plan.signature.arguments[n];
      if (plan.bindings[n].scalar.defined()) hashes_[plan.bindings[n].scalar] = fmt::format("scalar {}", n);
      const DType type = plan.bindings[n].buffer ? hashed(plan.bindings[n].buffer)->dtype : argument.dtype;
      text_ += fmt::format("{} {} {};", name_of(type), hashes_of(argument.shape), argument.in_place_of);
    }
    for (size_t n = 0; n < plan.repetitions.size(); ++n) {
      const ir::Repetition& repetition = plan.repetitions[n];
      hashes_[repetition.step] = fmt::format("step {}", n);
      text_ += fmt::format("{} steps", hashes_of({repetition.steps}));
      for (const ir::Buffer& next : repetition.nexts)
        text_ += fmt::format(" to {};", tensors_.at(hashed(next)));
    }
    for (const Tensor& tensor : unscheduled.tensors()) {
      if (tensor.buffer()->definition) add_compute(hashed(tensor.buffer()));
    }
  }

  [[nodiscard]] std::string str() const { return runtime::digest(text_); }

 private:
  void label(const ir::Exprs& variables, std::string_view kind) {
    for (size_t n = 0; n < variables.size(); ++n)
      hashes_.emplace(variables[n], fmt::format("{} {}", kind, n));
  }

  void add_compute(const ir::Buffer& compute) {
    const ir::Definition& definition = *compute->definition;
    const size_t place = tensors_.at(compute);
    for (size_t n = 0; n < definition.selves.size(); ++n)
      tensors_[definition.selves[n]] = n == compute->member ? place : tensors_.size() + n;
    const ir::Exprs expressions = ir::expressions_of(definition);
    if (definition.scatter) label(definition.scatter->positions, fmt::format("position in {}", place));
    label(definition.axes, fmt::format("axis of {}", place));
    ir::for_each_node(expressions, [&](const ir::Expr& e) {
      if (e->op == ir::Op::Reduce)
        label(ir::reduction_of(e).axes, fmt::format("axis of reduction {}", reductions_++));
    });
    text_ += fmt::format("{} {} {} {} {};", place, hashes_of(compute->shape), definition.ordered_axis,
                         definition.reversed, hashes_of(expressions));
    if (definition.values.size() > 1) text_ += fmt::format("member {};", compute->member);
    if (definition.scan) text_ += fmt::format("scan {};", structure_of(*definition.scan));
    if (definition.scatter)
      text_ += fmt::format("scatter {} {};", name_of(definition.scatter->atomic.value_or(ir::Op::Const)),
                           hashes_of(ir::Region{definition.axes}.extents()));
  }

  std::string hashes_of(const ir::Exprs& list) {
    std::string text;
    for (const ir::Expr& root : list) {
      ir::for_each_node(root, [&](const ir::Expr& e) {
        if (!hashes_.contains(e)) hashes_.emplace(e, hash_of(e));
      });
      text += hashes_.at(root) + ",";
    }
    return text;
  }

  /// A reducer with the formula of one of the language's goes by that one's name, and any other by its own
  /// formula.
  std::string structure_of(const ir::Reducer& reducer) {
    if (const ir::ReducerRef standard = ir::standard_equivalent(reducer)) return standard->name;
    label(reducer.left, "left");
    label(reducer.right, "right");
    return hashes_of(reducer.combined) + hashes_of(reducer.identity);
  }

  std::string hash_of(const ir::Expr& e) {
    std::vector<std::string> operands;
    for (size_t n = 0; n < e->args.size(); ++n) {
      operands.push_back(hashes_.at(e->args[n]));
      if (e->op == ir::Op::Affine) operands.back() += fmt::format("*{}", e->coefficients[n]);
    }
    // The IR orders these by when their variables were made.
    constexpr std::array commutative = {ir::Op::Affine, ir::Op::Add, ir::Op::Mul, ir::Op::Min, ir::Op::Max,
                                        ir::Op::And,    ir::Op::Or,  ir::Op::Eq,  ir::Op::Ne};
    if (std::ranges::count(commutative, e->op) > 0) std::ranges::sort(operands);
    const std::string subject = e->buffer    ? std::to_string(tensors_.at(e->buffer))
                                : e->reducer ? structure_of(*e->reducer)
                                             : "";
    return runtime::digest(fmt::format("{} {} {} {} {} {}", name_of(e->op), name_of(e->dtype()),
                                       e->value.integer, e->value.real, subject, fmt::join(operands, ",")));
  }

  std::unordered_map<ir::Expr, std::string> hashes_;
  std::unordered_map<ir::Buffer, size_t> tensors_;
  int reductions_ = 0;
  std::string text_;
};

}  // namespace

std::string fingerprint(const Schedule& schedule, const StandIns& stand_ins) {
  return Fingerprint(schedule.unscheduled(), stand_ins).str();
}

}  // namespace lanewise::targets
